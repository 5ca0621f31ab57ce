use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use pvehatch_tests::{Fault, Run, Sandbox, run};

const USERS: &str = "/etc/pve/user.cfg";

pub fn create(sb: &Sandbox, args: &[&str]) -> Run {
    let mut command = sb.agent().command();
    run(command
        .current_dir(sb.work_dir())
        .args(["api-token", "create"])
        .args(args))
}

fn node() -> Sandbox {
    Sandbox::builder().lay_out()
}

fn file(sb: &Sandbox) -> PathBuf {
    sb.work_dir().join("proxmox.env")
}

fn mode(sb: &Sandbox) -> u32 {
    file(sb).metadata().unwrap().permissions().mode() & 0o777
}

/// What Proxmox expects as the token, which is its id and its secret.
fn credential(sb: &Sandbox) -> String {
    sb.read("/etc/pve/priv/token.cfg").trim().replace(' ', "=")
}

/// A variable, as a shell that sources the file sees it.
fn variable(sb: &Sandbox, name: &str) -> String {
    let script = format!(". ./proxmox.env; printenv PROXMOX_VE_{name}");
    run(sb.command("sh").args(["-c", &script]))
        .stdout
        .trim()
        .to_owned()
}

#[test]
fn it_makes_the_user_the_four_roles_and_a_private_file() {
    let sb = node();
    sb.write("/etc/pve/sdn/vnets.cfg", "vnet: lab\n\tzone inner\n");
    create(&sb, &["--bridge", "vmbr0", "--bridge", "lab"])
        .ok()
        .warns("no bridge lab");

    let users = sb.read(USERS);
    let acl = users.lines().filter_map(|line| line.strip_prefix("acl:1:"));
    let mut given = Vec::new();
    for (path, roles) in acl.map(|line| line.split_once(":pvehatch@pve:").unwrap()) {
        given.extend(
            roles
                .trim_end_matches(':')
                .split(',')
                .map(|role| format!("{path} {role}")),
        );
    }
    given.sort();
    assert_eq!(
        given,
        [
            "/ PVEAuditor",
            "/ PVEVMAdmin",
            "/sdn/zones/inner/lab PVESDNUser",
            "/sdn/zones/localnetwork/vmbr0 PVESDNUser",
            "/storage PVEDatastoreUser"
        ]
    );
    assert_eq!(mode(&sb), 0o600);
    assert_eq!(variable(&sb, "API_TOKEN"), credential(&sb));
    assert_eq!(variable(&sb, "INSECURE"), "");
}

#[test]
fn the_endpoint_is_an_address_and_not_the_nodes_bare_name() {
    let endpoint = |path, content| {
        let sb = node();
        sb.write(path, content);
        create(&sb, &[]).ok();
        variable(&sb, "ENDPOINT")
    };
    let hosts = "127.0.1.1 pve1\n192.0.2.9 pve10 # pve1\n192.0.2.10 pve1.lab.example pve1\n";
    assert_eq!(endpoint("/etc/hosts", hosts), "https://192.0.2.10:8006/");
    assert_eq!(
        endpoint("/etc/hosts", "2001:db8::1 pve1\n"),
        "https://[2001:db8::1]:8006/"
    );
    assert!(!endpoint("/etc/hosts", "").contains("pve1"));
    let settings = "advertise = [\"pve.example.org:443\"]\n";
    assert_eq!(
        endpoint("/etc/pvehatch/agent.toml", settings),
        "https://pve.example.org:8006/"
    );
}

#[test]
fn the_secret_is_in_no_output_and_no_argv() {
    let sb = node();
    for args in [
        &[][..],
        &["--rotate", "--json"],
        &["--json"],
        &["--rotate", "--dry-run"],
    ] {
        let Run { stdout, stderr, .. } = create(&sb, args).ok();
        let credential = credential(&sb);
        let said = format!("{stdout}{stderr}{:?}", sb.tool_calls());
        assert!(
            !said.contains(credential.split_once('=').unwrap().1),
            "{said}"
        );
    }
}

#[test]
fn a_second_run_changes_nothing_and_starts_no_process() {
    let sb = node();
    create(&sb, &[]).ok();
    sb.clear_tool_calls();
    create(&sb, &[]).ok().prints("unchanged");
    assert!(sb.tool_calls().is_empty());
}

#[test]
fn a_dry_run_shows_the_steps_and_takes_none() {
    let sb = node();
    create(&sb, &["--dry-run"])
        .ok()
        .prints("+ token  pvehatch@pve!terraform");
    assert!(sb.tool_calls().is_empty() && !file(&sb).exists());
}

#[test]
fn a_run_that_failed_halfway_is_finished_by_the_next() {
    for broken in [
        "pveum acl modify /storage",
        "pveum user token add",
        "pveum user token permissions",
    ] {
        let sb = node();
        sb.fault(
            broken,
            Fault::Fail("cfs-lock error: got lock request timeout".into()),
        );
        create(&sb, &[]).fails("lock request timeout");
        assert!(!file(&sb).exists());
        sb.clear_faults();
        create(&sb, &[]).ok();
        assert_eq!(variable(&sb, "API_TOKEN"), credential(&sb));
    }
}

#[test]
fn an_exit_code_is_not_taken_as_proof() {
    let sb = node();
    sb.fault("pveum acl modify /storage", Fault::DoNothing);
    create(&sb, &[]).fails("PVEDatastoreUser on /storage is not there");
}

#[test]
fn a_lost_or_exposed_file_is_written_again_with_the_same_secret() {
    let sb = node();
    create(&sb, &[]).ok();
    let first = credential(&sb);
    fs::set_permissions(file(&sb), Permissions::from_mode(0o644)).unwrap();
    create(&sb, &[]).ok();
    assert_eq!(mode(&sb), 0o600);
    fs::remove_file(file(&sb)).unwrap();
    create(&sb, &[]).ok();
    assert_eq!(variable(&sb, "API_TOKEN"), first);
}

#[test]
fn rotate_replaces_the_secret() {
    let sb = node();
    create(&sb, &[]).ok();
    let first = credential(&sb);
    create(&sb, &["--rotate"]).ok();
    assert_ne!(credential(&sb), first);
    assert_eq!(variable(&sb, "API_TOKEN"), credential(&sb));
}

#[test]
fn a_user_with_too_much_gets_no_token() {
    let sb = node();
    sb.append(
        USERS,
        "user:tf@pve:1:0::::::\ngroup:ops:tf@pve::\nacl:1:/nodes:@ops:PVESysAdmin:\n",
    );
    create(&sb, &["--user", "tf@pve"])
        .fails("has Sys.Console")
        .warns("pveum acl delete /nodes --groups 'ops'");
    create(&sb, &["--user", "root@pam"]).fails("has Sys.Modify");
    assert!(sb.tool_calls().is_empty());
}

#[test]
fn the_secret_is_withheld_if_proxmox_itself_counts_too_much() {
    let sb = node();
    create(&sb, &[]).ok();
    fs::remove_file(file(&sb)).unwrap();
    sb.remove("/usr/sbin/pveum");
    sb.write_script(
        "/usr/sbin/pveum",
        "#!/bin/sh\necho '{\"/nodes\":{\"Sys.Modify\":1}}'\n",
    );
    create(&sb, &[]).fails("has Sys.Modify");
    assert!(!file(&sb).exists());
}

#[test]
fn somebody_elses_token_is_neither_read_nor_replaced() {
    let sb = node();
    sb.tool(["pveum", "user", "add", "pvehatch@pve"]).ok();
    sb.tool([
        "pveum",
        "user",
        "token",
        "add",
        "pvehatch@pve",
        "terraform",
        "--privsep",
        "0",
    ])
    .ok();
    for args in [&[][..], &["--rotate"]] {
        create(&sb, args).fails("was not made by this command");
    }
    assert!(sb.tool_calls().is_empty() && !file(&sb).exists());
}

#[test]
fn a_disabled_user_is_refused_with_the_command_that_enables_it() {
    let sb = node();
    sb.append(USERS, "user:pvehatch@pve:0:0::::::\n");
    create(&sb, &[]).fails("pveum user modify pvehatch@pve --enable 1");
}

#[test]
fn a_file_with_other_content_is_kept_and_nothing_is_made() {
    let sb = node();
    let own_line = "# pvehatch api-token, format 1\nexport AWS_PROFILE=lab\n";
    for content in ["export PROXMOX_VE_API_TOKEN='old@pve!x=1'\n", own_line] {
        sb.file("proxmox.env", content);
        create(&sb, &[]).fails("holds something else");
        assert_eq!(fs::read_to_string(file(&sb)).unwrap(), content);
    }
    create(&sb, &["--output", "no/such/folder/x.env"]).fails("cannot write");
    create(&sb, &["--output", "."]).fails("not a plain file");
    assert!(sb.tool_calls().is_empty());
}

#[test]
fn an_endpoint_stays_text_in_the_shell() {
    let sb = node();
    let url = "https://pve.example.org:8006/a'b$(id)";
    create(&sb, &["--endpoint", url, "--insecure"]).ok();
    assert_eq!(variable(&sb, "ENDPOINT"), url);
    assert_eq!(variable(&sb, "INSECURE"), "true");
}

#[test]
fn a_later_run_keeps_the_files_settings_and_its_token() {
    let sb = node();
    create(
        &sb,
        &["--endpoint", "https://pve.example.org/a'b", "--insecure"],
    )
    .ok();
    create(&sb, &["--rotate"]).ok();
    assert_eq!(variable(&sb, "ENDPOINT"), "https://pve.example.org/a'b");
    assert_eq!(variable(&sb, "INSECURE"), "true");
    create(&sb, &["--name", "other"]).fails("holds something else");
    assert_eq!(variable(&sb, "API_TOKEN"), credential(&sb));
}

#[test]
fn names_that_could_smuggle_in_more_are_refused() {
    let sb = node();
    create(&sb, &["--user", "a@pve,root@pam"]).fails("is not a Proxmox user");
    create(&sb, &["--name", "a b"]).fails("is not a token's name");
    create(&sb, &["--bridge", "../.."]).fails("is not a bridge");
    create(&sb, &["--endpoint", "pve1:8006"]).fails("https://");
}
