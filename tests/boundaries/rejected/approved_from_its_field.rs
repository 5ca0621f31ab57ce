fn main() {
    let _ = pvehatch_policy::Approved(Vec::new());
}
