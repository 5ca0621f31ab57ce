use pvehatch_policy::Approved;

fn main() {
    let _ = Approved::new(Vec::new());
    let _: Approved = Default::default();
}
