//! What becomes of each block of commands in the README and the docs. A block is named by its page and a
//! phrase in it. Each list of steps gets a fresh folder.

use Step::{Given, Ready, Run, Start};

use super::page::Quote;

#[derive(Debug)]
pub enum Step {
    /// The block must succeed, and print what its page shows.
    Run(&'static str, &'static str),
    /// The block runs until the list ends. The next step waits for the output that its page shows.
    Start(&'static str, &'static str),
    /// Waits for the broker with this metrics address.
    Ready(&'static str),
    /// Commands for what a page's text takes as given.
    Given(&'static str),
}

pub const LOCAL: &[&[Step]] = &[
    &[
        Start("README.md", "cargo run"),
        Ready("127.0.0.1:9308"),
        Run("README.md", "tailrace lag"),
        Run("README.md", "kcat"),
        Given("tailrace topics create orders --partitions 3; echo secret >billing.txt"),
        Run("docs/cli.md", "--header region"),
        Run("docs/cli.md", "--last 1"),
        Run("docs/cli.md", "--input json"),
        Run("docs/cli.md", "tailrace transactions"),
        Run("docs/cli.md", "tailrace quotas"),
        Run("docs/cli.md", "--unclean"),
        Run("docs/cli.md", "tailrace cluster finalize"),
        Run("docs/cli.md", "tailrace users"),
        Run("docs/api.md", "invoices"),
        Run("docs/damage.md", "tailrace damage\n"),
        Run("docs/views.md", "topics create"),
        Given("tailrace groups rewind billing --topic orders --to-latest"),
        Run("docs/backlogs.md", "tailrace lag"),
        Run("docs/backlogs.md", "--dry-run"),
        Run("docs/backlogs.md", "tailrace quotas"),
        Run("docs/queues.md", "groups configure"),
        Start("docs/queues.md", "Worker.java"),
        Run("docs/queues.md", "--resend"),
        Run("docs/queues.md", "outbox.py"),
        Run("docs/timers.md", "tailrace.schedule.target"),
        Run("docs/timers.md", "tailrace-cancel"),
        Run("docs/timers.md", "tailrace timers"),
        Run("docs/timers.md", "order_timeouts.py"),
    ],
    &[
        Run("README.md", "--peers"),
        Ready("127.0.0.1:9094"),
        Ready("127.0.0.1:9194"),
        Ready("127.0.0.1:9294"),
        Given("tailrace topics create orders --partitions 3 --replicas 3"),
        Run("docs/cli.md", "elect --topic orders\n"),
        Run("docs/cli.md", "tailrace moves"),
        Run("docs/cli.md", "topics alter"),
    ],
    &[
        Given("echo num.partitions=3 >server.properties"),
        Start("docs/configuration.md", "--set log.retention"),
        Ready("127.0.0.1:9308"),
        Given("tailrace topics create orders"),
        Run("docs/configuration.md", "brokers configure"),
        Run("docs/configuration.md", "topics alter"),
        Run("docs/configuration.md", "groups configure"),
    ],
    &[
        Given(
            "printf '%s\\n' process.roles=broker,controller node.id=1 num.io.threads=8 log.dirs=kafka-logs \
               listeners=PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093 \
               controller.listener.names=CONTROLLER >server.properties",
        ),
        Start("docs/configuration.md", "server.properties\n"),
        Ready("127.0.0.1:9308"),
        Given("tailrace topics create orders && test -d kafka-logs/logs"),
    ],
    &[
        Start("docs/rocketmq.md", "tailrace serve"),
        Ready("127.0.0.1:9308"),
        Run("docs/rocketmq.md", "share.delivery.count.limit"),
        Run("docs/rocketmq.md", "tailrace.share.ordering"),
        Run("docs/rocketmq.md", "add-key"),
    ],
    &[
        Start("docs/backups.md", "tailrace serve --set"),
        Ready("127.0.0.1:9308"),
        Run("docs/backups.md", "tailrace produce"),
        Run("docs/tiering.md", "topics create"),
        Given("until tailrace backup status | grep 'every change is backed up'; do sleep 0.5; done"),
        Run("docs/backups.md", "topics restore"),
        Run("docs/backups.md", "tailrace backup verify"),
    ],
    &[
        Given(
            r#"tailrace serve --set tailrace.remote.url="file://$PWD/backup" &
               until tailrace backup status | grep 'every change is backed up'; do sleep 0.2; done
               kill $! && wait $!"#,
        ),
        Start("docs/backups.md", "--restore-from"),
        Ready("127.0.0.1:9308"),
        Given("tailrace backup status | grep 'by taking over'"),
    ],
    &[
        Run("docs/security.md", "openssl"),
        Start("docs/security.md", "tailrace serve"),
        Ready("127.0.0.1:9308"),
        Run("docs/security.md", "users set admin"),
        Run("docs/security.md", "acls add"),
    ],
];

/// It begins and ends with the operator installed.
pub const OPEN_CLUSTER: &[Step] = &[
    Run("docs/operations.md", "helm uninstall"),
    Run("README.md", "helm install"),
    Run("docs/monitoring.md", "tailrace produce"),
    Run("docs/backlogs.md", "examples/group.yaml"),
    Given("kubectl apply -f examples/view.yaml -f examples/queue.yaml"),
    Given("kubectl wait --for=condition=Ready trt/orders-eu trg/billing trg/mailers --timeout=2m"),
    Run("docs/troubleshooting.md", "kubectl logs"),
    Run("docs/operations.md", "helm uninstall"),
    Run("docs/kubernetes.md", "helm install"),
    Run("docs/operations.md", "helm upgrade"),
    Run("docs/operations.md", "--replicas=5"),
    Run("docs/operations.md", "kubectl events"),
    Run("docs/operations.md", "--replicas=3"),
    Run("docs/operations.md", "kubectl events"),
    Run("docs/operations.md", "tailrace.dev/restart"),
    Run("docs/operations.md", "tailrace.dev/rebalance"),
    Run("docs/operations.md", "kubectl events"),
    Run("docs/troubleshooting.md", "finalizers"),
    Run("docs/operations.md", "kubectl delete trc"),
];

pub const SECURE_CLUSTER: &[Step] = &[
    Run("docs/users.md", "examples/secure-cluster.yaml"),
    Given("kubectl wait --for=condition=Ready trt/orders --timeout=2m"),
    Given(
        r#"for key in bootstrap.servers ca.crt password; do
             kubectl get secret billing-tailrace --template="{{index .data \"$key\" | base64decode}}" >$key
           done"#,
    ),
    // A node learns of a Service's pods a moment after they are ready.
    Ready("demo.tailrace-e2e-other.svc:9308"),
    Run("docs/users.md", "kcat"),
];

const CHORE: &str = "it builds or tests the project";
const DAY_TWO: &str = "`kubernetes::day_two` does it, under load";

/// The blocks that are not run, and why. A row covers every block of its page that has the phrase.
const EXCUSED: &[(&str, &str, &str)] = &[
    ("docs/architecture.md", "cargo ", CHORE),
    ("docs/guarantees.md", "cargo xtask", CHORE),
    ("docs/limits.md", "cargo xtask fuzz", CHORE),
    ("docs/releasing.md", "cargo ", "it makes a release build"),
    ("docs/storage.md", "cargo test", "it writes into the checkout"),
    ("docs/damage.md", "damage drop", "it needs a damaged batch, which `damage` arranges"),
    ("docs/rocketmq.md", "OrderPayment.java", "`clients::rocketmq::order_payment` runs it, and kills it too"),
    ("docs/rocketmq.md", "--commit", "it needs a parked message, which `rocketmq::held` arranges"),
    ("docs/cli.md", "recover-quorum", "it needs lost disks, which `lost_quorum` arranges"),
    ("docs/set-aside.md", "tailrace set-aside", "it needs lost metadata, which `set_aside` arranges"),
    ("docs/kubernetes-backups.md", "kubectl", "`kubernetes::restore` runs it"),
    ("docs/kind.md", "cargo xtask kind", "it needs Docker, and images from the internet"),
    ("docs/monitoring.md", "cargo xtask kind", "it needs Docker, and images from the internet"),
    ("docs/operations.md", "{.status.moves}", "it needs a move under way, which `kubernetes::day_two` has"),
    ("docs/operations.md", "replace=true", DAY_TWO),
    ("docs/operations.md", "kubectl delete pvc data-demo-1", DAY_TWO),
    ("docs/operations.md", "kubectl drain", DAY_TWO),
    ("docs/operations.md", "replace=accept-loss", "`kubernetes::repairs` does it"),
];

/// All that is run or excused.
pub fn quotes() -> impl Iterator<Item = Quote> {
    let steps = LOCAL.iter().copied().chain([OPEN_CLUSTER, SECURE_CLUSTER]).flatten();
    let run = steps.filter_map(|step| match *step {
        Run(page, phrase) | Start(page, phrase) => Some((page, phrase)),
        Ready(_) | Given(_) => None,
    });
    run.chain(EXCUSED.iter().map(|&(page, phrase, _reason)| (page, phrase)))
}
