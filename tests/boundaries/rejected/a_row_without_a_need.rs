use pvehatch_pve::keys::{Hot, Row, Secret, Token};

fn main() {
    let _ = Row {
        names: "new-key",
        secret: Secret::Open,
        hot: Hot::Now,
        token: Token::May,
    };
}
