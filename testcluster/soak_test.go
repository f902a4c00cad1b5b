package testcluster_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gompiexec/testcluster"
)

var (
	launches = flag.Int("launches", 60, "how many launches TestSoak makes")
	seed     = flag.Uint64("seed", 1, "the seed of its faults")
)

// TestSoak launches jobs with random faults, and checks the status, every byte
// of output, the files that the ranks write, the time to end, and that nothing is left.
func TestSoak(t *testing.T) {
	testcluster.Need(t, "cluster")
	if err := exec.Command("cluster", "reset").Run(); err != nil {
		t.Fatal(err)
	}
	faults := []string{"none", "none", "stall the reader", "stall the reader", "kill a rank", "kill a rank", "kill a rank", "terminate", "terminate",
		"kill an agent", "kill an agent", "kill an agent", "kill the launcher", "kill the launcher", "kill the group",
		"kill early", "kill early", "kill early", "cut a host briefly", "cut a host"}
	counts, slowest := map[string]int{}, map[string]time.Duration{}
	for i := range *launches {
		random := rand.New(rand.NewPCG(*seed, uint64(i)))
		l := newLaunch(random, faults[random.IntN(len(faults))])
		took, err := l.run()
		if left := leftovers(); err != nil || left != "" {
			t.Fatalf("launch %d, %s, %v: %v\n%s%s", i, l.fault, l.command.Args, err, &l.stderr, left)
		}
		counts[l.fault]++
		slowest[l.fault] = max(slowest[l.fault], took)
	}
	for fault, count := range counts {
		t.Logf("%s: %d launches, the slowest end after %v", fault, count, slowest[fault].Round(time.Millisecond))
	}
}

type launch struct {
	*rand.Rand
	fault              string
	ranks, lines       int
	hosts              []string
	keepsGoing, pooled bool
	tolerant, restarts bool
	lostHost           string
	wrapper            wrapper
	command            *exec.Cmd
	stderr             bytes.Buffer
}

const (
	lineWidth = 80
	hangLimit = 30 * time.Second
)

// newLaunch has rank 0 on this host now and then. Each rank is a wrapper script, and
// the features are mixed at random.
func newLaunch(random *rand.Rand, fault string) *launch {
	l := &launch{Rand: random, fault: fault, lines: random.IntN(5000)}
	if l.IntN(4) == 0 { // enough to bypass sshd
		l.lines *= 8
	}
	hosts := []string{fmt.Sprintf("node[1-%d]", 1+l.IntN(clusterHosts))}
	if l.IntN(3) == 0 {
		hosts = append([]string{"localhost"}, hosts...)
	}
	l.ranks, l.wrapper = 2+l.IntN(14), newWrapper(random)
	l.hosts, l.keepsGoing, l.pooled = hosts, l.IntN(3) == 0, l.IntN(5) == 0
	l.tolerant, l.restarts = l.keepsGoing && l.IntN(2) == 0, !l.keepsGoing && l.IntN(3) == 0
	if l.restarts { // two attempts' lines could not be told apart
		l.lines = 0
	}
	args := []string{"-n", strconv.Itoa(l.ranks), "--host-timeout", "2", "--fan-out", []string{"1", "2", "64"}[l.IntN(3)]}
	steps := []string{"init", "fence", "lines", strconv.Itoa(l.lines), strconv.Itoa(lineWidth), "touch", "up", "await", "go", "fence", "finalize", "touch", "done"}
	if l.pooled {
		args = append(args, "--pool", ".")
	} else {
		args = append(args, "-host", strings.Join(hosts, ","))
	}
	switch {
	case l.tolerant:
		args = append(args, "--with-ft", "ulfm")
	case l.keepsGoing:
		args = append(args, "--keep-going")
	case l.restarts:
		args = append(args, "--restarts", "2")
	}
	if l.IntN(4) == 0 {
		args = append(args, "--keep-warm", "1m")
	}
	if l.IntN(3) == 0 {
		steps = slices.Insert(steps, 2, "on", "0", "quietly", "times", "3", "spawn", "2", "-", "true")
	}
	var input io.Reader
	if l.IntN(3) == 0 && l.wrapper.run != runs[3] && !l.restarts { // & takes stdin away
		size := l.IntN(1 << l.IntN(23))
		args, steps, input = append(args, "--stdin", "all"), slices.Insert(steps, 1, "read", strconv.Itoa(size)), bytes.NewReader(make([]byte, size))
	}
	l.command = exec.Command("gompiexec", slices.Concat(args, []string{"bash", "-c", l.wrapper.script(), "rank"}, steps)...)
	l.command.Stdin, l.command.WaitDelay = input, time.Second
	l.command.Stderr, l.command.SysProcAttr = &l.stderr, &syscall.SysProcAttr{Setpgid: true}
	return l
}

func (l *launch) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(l.command.Dir, name))
	return strings.TrimSpace(string(text))
}

// run returns the time from the fault to the end.
func (l *launch) run() (took time.Duration, err error) {
	if l.command.Dir, err = os.MkdirTemp(".", "soak"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(l.command.Dir)
	defer func() { _ = exec.Command("gompiexec", "--stop-warm").Run() }()
	if l.pooled { // rank 1 is never on this host
		_ = os.WriteFile(filepath.Join(l.command.Dir, "machines"), []byte(strings.Join(l.hosts, "\n")+":2\nnode8:16\n"), 0o644)
	}
	stdout, err := l.command.StdoutPipe()
	if err == nil {
		err = l.command.Start()
	}
	if err != nil {
		return 0, err
	}
	hung := time.AfterFunc(hangLimit, func() { _ = l.command.Process.Kill() })
	stall, output := time.Duration(0), make(chan []byte)
	if l.fault == "stall the reader" {
		stall = time.Duration(l.IntN(600)) * time.Millisecond
	}
	go func() {
		time.Sleep(stall)
		text, _ := io.ReadAll(stdout)
		output <- text
	}()

	for rank := 0; rank < l.ranks && l.fault != "kill early"; rank++ {
		for began := time.Now(); l.read(fmt.Sprint("up.", rank)) == ""; time.Sleep(2 * time.Millisecond) {
			if time.Since(began) > hangLimit {
				return 0, fmt.Errorf("rank %d did not start", rank)
			}
		}
	}
	began := time.Now()
	wanted, whole, mend := l.inject()
	if l.keepsGoing && (wanted == 137 || wanted == 255) {
		time.Sleep(50 * time.Millisecond) // for the victim to die before it can go on
		_ = os.WriteFile(filepath.Join(l.command.Dir, "go"), nil, 0o644)
	}
	recovers := wanted == 137 || wanted == 255
	if l.restarts && recovers {
		l.awaitRestart(mend)
	}
	text := <-output
	_ = l.command.Wait()
	took = time.Since(began)
	if mend(); !hung.Stop() {
		return took, fmt.Errorf("it hung for %v", hangLimit)
	}
	if got := l.command.ProcessState.ExitCode(); got != l.statusAfter(wanted, recovers) {
		return took, fmt.Errorf("the status is %d, not %d", got, l.statusAfter(wanted, recovers))
	}
	if l.restarts && recovers {
		l.lostHost = ""
		return took, l.checkSurvivors(text)
	}
	if l.keepsGoing && wanted == 255 {
		return took, errors.Join(checkLines(text, l.ranks, -1), l.checkSurvivors(text))
	}
	if !whole {
		return took, checkLines(text, l.ranks, -1)
	}
	return took, errors.Join(checkLines(text, l.ranks, l.lines), l.checkFiles())
}

// awaitRestart lets the second attempt end well.
func (l *launch) awaitRestart(mend func()) {
	if l.fault == "cut a host" {
		time.Sleep(4 * time.Second) // for it to be lost
		mend()
	} else {
		time.Sleep(50 * time.Millisecond)
	}
	_ = os.WriteFile(filepath.Join(l.command.Dir, "go"), nil, 0o644)
}

// statusAfter takes that of a fault in a plain job.
func (l *launch) statusAfter(status int, recovers bool) int {
	for rank := range l.ranks {
		if recovers && (l.restarts || l.tolerant && l.read(fmt.Sprint("done.", rank)) != "") {
			return 0
		}
	}
	return status
}

// inject returns the status that must follow, and whether all output must arrive.
func (l *launch) inject() (status int, whole bool, mend func()) {
	const killed = -1
	victim := 1 + l.IntN(l.ranks-1)
	if l.read(fmt.Sprint("host.", victim)) == "login" {
		victim = 1
	}
	pid, _ := strconv.Atoi(l.read(fmt.Sprint("up.", victim)))
	host := strings.TrimPrefix(l.read(fmt.Sprint("host.", victim)), "node")
	l.lostHost = "node" + host
	cluster := func(verb string) { _ = exec.Command("cluster", verb, host).Run() }
	mend = func() {}
	switch launcher := l.command.Process.Pid; l.fault {
	case "kill a rank":
		_ = syscall.Kill(pid, syscall.SIGKILL)
		return 137, true, mend
	case "terminate":
		_ = syscall.Kill(launcher, syscall.SIGTERM)
		return 143, true, mend
	case "kill an agent":
		if agent, err := strconv.Atoi(l.read(fmt.Sprint("agent.", victim))); err == nil {
			_ = syscall.Kill(agent, syscall.SIGKILL)
		}
		return 255, false, mend
	case "kill early":
		time.Sleep(time.Duration(l.IntN(1<<(10+l.IntN(9)))) * time.Microsecond)
		fallthrough
	case "kill the launcher":
		_ = syscall.Kill(launcher, syscall.SIGKILL)
		return killed, false, mend
	case "kill the group":
		_ = syscall.Kill(-launcher, syscall.SIGKILL)
		return killed, false, mend
	case "cut a host":
		cluster("cut")
		return 255, false, func() { cluster("mend") }
	case "cut a host briefly":
		cluster("cut")
		defer cluster("mend")
		defer time.Sleep(time.Duration(l.IntN(1200)) * time.Millisecond)
	}
	_ = os.WriteFile(filepath.Join(l.command.Dir, "go"), nil, 0o644)
	return 0, true, mend
}

// checkSurvivors wants all the work of the ranks on every host but the lost one.
func (l *launch) checkSurvivors(output []byte) error {
	for rank := range l.ranks {
		finished := l.read(fmt.Sprint("done.", rank)) != "" && (l.lines == 0 || bytes.Contains(output, lineOf(rank, l.lines-1)))
		if !finished && l.read(fmt.Sprint("host.", rank)) != l.lostHost {
			return fmt.Errorf("rank %d did not outlive %s", rank, l.lostHost)
		}
	}
	return nil
}
