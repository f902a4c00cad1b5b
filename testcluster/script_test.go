package testcluster_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"gompiexec/testcluster"
)

const clusterHosts = 8

// TestMain builds the programs, and runs the tests again beside them: as an
// ordinary user on a cluster's login host, if a cluster can be made.
func TestMain(m *testing.M) {
	if testcluster.Staged() {
		os.Exit(m.Run())
	}
	flag.Parse()
	os.Exit(stageAndRun())
}

func stageAndRun() int {
	stage, err := testcluster.Stage("..", append(append(testcluster.MPIPrograms(), testcluster.OlderMPIPrograms()...),
		testcluster.Program{Name: "pmi2", Source: "mpi/pmi2.c", Compiler: []string{"gcc", "-lpmi2"}, Needs: []string{"/usr/include/slurm*/pmi2.h"}},
		testcluster.Program{Name: "pmix", Source: "mpi/pmix.c", Compiler: testcluster.WithPackage("pmix"), Needs: []string{"/usr/lib/*/pkgconfig/pmix.pc"}}))
	defer os.RemoveAll(stage)
	if err != nil {
		fmt.Println(err)
		return 1
	}
	hosts := 0
	if testcluster.Available() == nil {
		hosts = clusterHosts
	}
	args := slices.DeleteFunc(os.Args[1:], func(arg string) bool {
		return strings.HasPrefix(arg, "-test.testlogfile") // it is out of the other user's reach
	})
	run := func() int { return testcluster.Run("..", stage, hosts, args) }
	if cover := os.Getenv("GOMPIEXEC_TEST_COVER"); cover != "" {
		return runInstrumented(stage, hosts > 0, cover, run)
	}
	return run()
}

// inTurn runs scripts one at a time, since they cut hosts and count leftovers.
type inTurn struct{ *testing.T }

func (inTurn) Parallel()     {}
func (inTurn) Verbose() bool { return false }
func (t inTurn) Run(name string, f func(testscript.T)) {
	t.T.Run(name, func(t *testing.T) { f(inTurn{t}) })
}

func TestScripts(t *testing.T) {
	stage, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	work, err := os.MkdirTemp(stage, "work") // which all hosts share
	if err != nil || os.Chmod(work, 0o755) != nil {
		t.Fatal(err)
	}
	testscript.RunT(inTurn{t}, testscript.Params{
		Dir: "testdata/script", WorkdirRoot: work,
		Setup: func(env *testscript.Env) error {
			env.Values[testKey{}] = env.T()
			env.Setenv("SCRIPT_LIMIT", os.Getenv("SCRIPT_LIMIT"))
			env.Setenv("STAGE", stage)
			env.Setenv("PREFIX", testcluster.Prefix(""))
			env.Setenv("UCX_MEM_EVENTS", "n") // spares each rank of MPICH 5 half a second
			env.Setenv("TMPDIR", "/tmp")
			if !testcluster.Inside() {
				return nil
			}
			for _, name := range []string{"HOME", "USER", "LOGNAME"} {
				env.Setenv(name, os.Getenv(name))
			}
			env.Defer(func() {
				if left := leftovers(); left != "" {
					t.Errorf("%s left something behind:\n%s", filepath.Base(env.WorkDir), left)
					removeLeftovers(left)
				}
			})
			return errors.Join(os.Chmod(env.WorkDir, 0o755), exec.Command("cluster", "reset").Run())
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"needs":       needs,
			"needs-files": needsFiles,
			"exits":       exits,
			"gompiexec": func(ts *testscript.TestScript, negated bool, args []string) {
				exits(ts, negated, append([]string{"0", "gompiexec"}, args...))
			},
			// bash FILE runs a file of the script, with the functions of lib.sh.
			"bash": func(ts *testscript.TestScript, negated bool, args []string) {
				exits(ts, negated, append([]string{"0", "bash", stage + "/testdata/lib.sh"}, args...))
			},
		},
	})
}

func needs(ts *testscript.TestScript, _ bool, needed []string) {
	for _, need := range needed {
		testcluster.Need(ts.Value(testKey{}).(testscript.T), need)
	}
}

// needs-files N skips a script unless the hard limit on open files is at least that.
func needsFiles(ts *testscript.TestScript, _ bool, args []string) {
	var limit syscall.Rlimit
	ts.Check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if n, _ := strconv.ParseUint(args[0], 10, 64); limit.Max < n {
		testcluster.Lack(ts.Value(testKey{}).(testscript.T), "ulimit -Hn is below "+args[0])
	}
}

type testKey struct{}

// limited keeps a command's output in files, so that a process that it leaves
// behind cannot hold up the test.
const limited = `timeout --signal=KILL "${SCRIPT_LIMIT:-150}" "$@" >"$WORK/.out" 2>"$WORK/.err"; s=$?; cat "$WORK/.out"; cat "$WORK/.err" >&2; exit $s`

// exits STATUS COMMAND... runs a command, with a time limit.
func exits(ts *testscript.TestScript, negated bool, args []string) {
	status, err := 0, ts.Exec("sh", append([]string{"-c", limited, "sh"}, args[1:]...)...)
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if negated || strconv.Itoa(status) != args[0] {
		ts.Fatalf("the status is %d, not %s", status, args[0])
	}
}

// leftovers returns the processes and files that are still on the cluster after
// they have had time to go.
func leftovers() (left string) {
	for deadline := time.Now().Add(15 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		list := exec.Command("cluster", "leftovers")
		list.Env = append(os.Environ(), "CLUSTER_SPARE="+strconv.Itoa(os.Getpid()))
		output, err := list.CombinedOutput()
		if left = string(output); err == nil && left == "" {
			break
		}
	}
	return left
}

// removeLeftovers lets the next script start clean. Processes go at once, as some may fork.
func removeLeftovers(left string) {
	var pids []string
	for line := range strings.Lines(left) {
		words := strings.Fields(line)
		if host, isFile := strings.CutPrefix(strings.TrimSuffix(words[0], ":"), "node"); isFile {
			_ = exec.Command("cluster", "on", host, "rm", "-rf", "/tmp/"+words[1], "/var/tmp/"+words[1], "/dev/shm/"+words[1]).Run()
		} else {
			pids = append(pids, words[0])
		}
	}
	for _, signal := range []string{"-STOP", "-KILL"} {
		_ = exec.Command("cluster", append([]string{"on", "0", "kill", signal}, pids...)...).Run()
	}
}
