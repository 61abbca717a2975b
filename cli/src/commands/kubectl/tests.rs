//! What is decided about kubectl's arguments, and how its output is merged.

use serde_json::json;

use super::{
    gather::prefix_lines,
    objects,
    plan::{Notation, Plan, Refusal, Shape},
    tables::{
        self,
        Layout::{OneTable, TablePerKind},
    },
};

fn plan(line: &str) -> Result<Plan, Refusal> {
    let words: Vec<_> = line.split_whitespace().map(String::from).collect();
    Plan::of(&words)
}

#[test]
fn a_read_is_known_wherever_the_global_flags_stand() {
    for line in [
        "get pods -A",
        "-n delete get pods",
        "--namespace=shop --warnings-as-errors get pods",
        "-nshop -v 3 describe pod delete",
        "-o wide get pods",
        "rollout -n shop status deployment/web",
        "auth can-i delete pods",
        "logs -p web",
    ] {
        assert!(!plan(line).unwrap().is_write, "{line}");
    }
}

#[test]
fn what_is_not_known_to_be_a_read_is_a_write() {
    for line in [
        "delete pod get",
        "-n get delete pods",
        "--request-timeout get apply -f x",
        "--all get delete pods",
        "--some-new-switch delete get",
        "rollout -n status restart deployment/web",
        "rollout",
        "auth reconcile -f x",
        "exec web -- get",
        "apply -f x --dry-run=none",
        "some-plugin get",
    ] {
        assert!(plan(line).unwrap().is_write, "{line}");
    }
}

#[test]
fn what_would_send_kubectl_elsewhere_is_refused_without_its_value() {
    for (line, flag) in [
        ("--context other get pods", "--context"),
        ("get pods --kubeconfig=x", "--kubeconfig"),
        ("get pods -As x", "-s"),
        ("logs web -fsx", "-s"),
        ("get pods -n -- --server x", "--server"),
        ("get pods --tls_server_name=x", "--tls-server-name"),
        ("get pods --token=secret", "--token"),
        ("get pods --user other", "--user"),
    ] {
        assert_eq!(plan(line), Err(Refusal::ConnectionFlag(flag.into())));
    }
    for line in [
        "exec web -- curl -s --context x -it",
        "create rolebinding x --clusterrole view --user ann",
        "get pods -ojson -lsite=st",
    ] {
        assert!(plan(line).is_ok(), "{line}");
    }
}

#[test]
fn what_cannot_be_shared_between_clusters_is_refused() {
    for line in [
        "edit configmap x",
        "exec -it web -- sh",
        "run x --image y --stdin",
        "-n shop port-forward web 80",
        "apply edit-last-applied x",
        "delete pod x --interactive",
    ] {
        assert!(
            matches!(plan(line), Err(Refusal::ForOneCluster(_))),
            "{line}"
        );
    }
    assert_eq!(plan("config view"), Err(Refusal::Local("config".into())));
    assert_eq!(plan("apply -f /dev/fd/63"), Err(Refusal::Pipe));
    assert_eq!(plan("-n shop"), Err(Refusal::NoCommand));
}

#[test]
fn f_follows_logs_and_names_a_file_elsewhere() {
    for (line, is_stream, reads_stdin) in [
        ("logs -f web", true, false),
        ("logs web --follow=false", false, false),
        ("get pods -Aw", true, false),
        ("get pods --watch-only", true, false),
        ("get -f pod.yaml", false, false),
        ("apply -f -", false, true),
        ("apply -f-", false, true),
        ("apply -f a.json,-", false, true),
        ("apply -f /dev/stdin,a.json", false, true),
        ("apply -f a-,-b", false, false),
        ("apply --filename=-", false, true),
        (
            "create secret generic x --from-file=a=/dev/stdin",
            false,
            true,
        ),
    ] {
        let plan = plan(line).unwrap();
        assert_eq!(plan.is_stream, is_stream, "{line}");
        assert_eq!(plan.reads_stdin, reads_stdin, "{line}");
    }
}

#[test]
fn the_last_output_flag_decides_the_shape() {
    let tables = |layout, shows_headers| Shape::Tables {
        layout,
        shows_headers,
    };
    for (line, shape) in [
        ("get pods", tables(TablePerKind, true)),
        (
            "get pods -o json -owide --no-headers",
            tables(TablePerKind, false),
        ),
        ("get pods -o custom-columns=A:.a", tables(OneTable, true)),
        ("events", tables(OneTable, true)),
        ("get ns --no-headers -o custom-columns=:.a", Shape::Text),
        ("get ns -o custom-columns=A:.a,:.b", Shape::Text),
        ("get ns -o custom-columns-file=columns", Shape::Text),
        ("get pods --output name", Shape::Names),
        ("get pods -Ao=json", Shape::Objects(Notation::Json)),
        ("get pods -w", Shape::Text),
        ("get pods -o jsonpath={.a}", Shape::Text),
        ("get --raw /version", Shape::Text),
        ("exec web -- tool -o json", Shape::Text),
    ] {
        assert_eq!(plan(line).unwrap().shape, shape, "{line}");
    }
    let words = plan("run x -o yaml -- sleep").unwrap().words;
    assert_eq!(words.join(" "), "run x -o yaml --output=json -- sleep");
}

#[test]
fn a_cell_may_be_empty_or_have_spaces_and_a_column_may_be_missing() {
    let old = "\
NAME   RESTARTS     TIER   LAST SEEN
wéb    3 (5m ago)          2s
";
    let new = "\
NAME       READY   RESTARTS   TIER   LAST SEEN
database   1/1     0          gold   9s
";
    let merged = "\
CLUSTER   NAME       READY   RESTARTS     TIER   LAST SEEN
eu-1      wéb        -       3 (5m ago)   -      2s
us-1      database   1/1     0            gold   9s";
    let outputs = [("eu-1", old), ("empty", ""), ("us-1", new)];
    assert_eq!(tables::merge(outputs, TablePerKind, true), merged);
    let rows = merged.split_once('\n').unwrap().1;
    assert_eq!(tables::merge(outputs, TablePerKind, false), rows);
}

#[test]
fn each_kind_keeps_a_table_of_its_own() {
    let only_services = "NAME        TYPE\nservice/a   NodePort\n";
    let both =
        "NAME    READY\npod/b   1/1\n\nNAME        TYPE       AGE\nservice/c   NodePort   1s\n";
    let merged = "\
CLUSTER   NAME        TYPE       AGE
eu-1      service/a   NodePort   -
us-1      service/c   NodePort   1s

CLUSTER   NAME    READY
us-1      pod/b   1/1";
    let outputs = [("eu-1", only_services), ("us-1", both)];
    assert_eq!(tables::merge(outputs, TablePerKind, true), merged);
}

#[test]
fn kinds_are_shown_if_there_may_be_several_and_equal_columns_do_not_join_them() {
    for (line, shows_kind) in [
        ("get cm/a svc/b", true),
        ("get --ignore-not-found cm/a -A svc/b", true),
        ("get role,clusterrole a", true),
        ("get all", true),
        ("get -f objects.yaml", true),
        ("get cm/a cm/b", false),
        ("get cm all -l a/b,c/d --label-columns a,b", false),
        ("get cm,svc -o custom-columns=A:.a", false),
    ] {
        let words = plan(line).unwrap().words;
        assert_eq!(words.contains(&"--show-kind".into()), shows_kind, "{line}");
    }
    let outputs = [
        ("eu-1", "NAME\nrole/a\n"),
        ("us-1", "NAME\nclusterrole/a\n"),
    ];
    let merged = "CLUSTER   NAME\neu-1      role/a\n\nCLUSTER   NAME\nus-1      clusterrole/a";
    assert_eq!(tables::merge(outputs, TablePerKind, true), merged);
}

#[test]
fn a_blank_line_in_a_single_table_starts_no_other() {
    let text = "MESSAGE\nfirst\n\nsecond\n";
    let rows = "eu-1      first\neu-1      -\neu-1      second";
    assert_eq!(tables::merge([("eu-1", text)], OneTable, false), rows);
}

#[test]
fn rows_that_have_outgrown_their_header_and_repeated_titles_keep_their_cells() {
    let text = "NAME   A   A\nx      1   2\na-longer-name   3   4 or 5\n";
    let merged = tables::merge([("a", text), ("b", text)], TablePerKind, true);
    let last = merged.lines().last().unwrap();
    assert_eq!(last, "b         a-longer-name   3   4 or 5");
}

#[test]
fn no_results_make_no_table() {
    assert_eq!(tables::merge([("eu-1", "")], TablePerKind, true), "");
    assert_eq!(tables::merge_names([("eu-1", "")]), "");
    let names = tables::merge_names([("eu-1", "pod/a\n"), ("us-1", "pod/b\n")]);
    assert_eq!(names, "eu-1      pod/a\nus-1      pod/b");
}

#[test]
fn every_object_says_the_cluster_that_it_came_from() {
    let claims = json!({"metadata": {"annotations": {"towline.dev/cluster": "us-1"}}});
    let list = json!({"kind": "List", "items": [claims, {"metadata": 7}]});
    let read = objects::read("eu-1", &format!("{list:#}\n{}\n[]", json!({"kind": "Pod"})));
    let read = read.unwrap();
    assert_eq!(read.len(), 4);
    for object in read {
        assert_eq!(
            object["metadata"]["annotations"]["towline.dev/cluster"],
            "eu-1"
        );
    }
    assert!(objects::read("eu-1", "{\"cut\": ").is_err());
}

#[test]
fn a_members_text_cannot_pass_for_anothers_or_steer_the_terminal() {
    let text = "one\r[us-1] two\n\u{1b}[2Jthree";
    let prefixed = "[eu-1] one [us-1] two\n[eu-1] [2Jthree\n";
    assert_eq!(prefix_lines("eu-1", text), prefixed);
    let merged = tables::merge(
        [("eu-1", "NAME   \u{1b}[2J\na      \u{1b}[2J\n")],
        TablePerKind,
        true,
    );
    assert!(!merged.contains('\u{1b}'), "{merged}");
}
