// Bench runs gompiexec beside other launchers on the test cluster, interleaved,
// and prints medians and ratios. Its argument is a regular expression for the
// work to time. It needs what testcluster/install installs, and root.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"gompiexec/testcluster"
)

func main() {
	log.SetFlags(0)
	if slices.Contains(os.Args, delayOption) {
		serveDelay()
		return
	}
	pattern := regexp.MustCompile(strings.Join(os.Args[1:], " "))
	chosen := slices.DeleteFunc(works(), func(w work) bool { return !pattern.MatchString(w.name) })
	if !testcluster.Staged() {
		os.Exit(onCluster(chosen))
	}
	for _, w := range chosen {
		if strconv.Itoa(w.clusterSize()) == os.Getenv("CLUSTER_HOSTS") {
			w.measure()
		}
	}
}

func onCluster(chosen []work) int {
	if err := testcluster.Available(); err != nil {
		log.Fatal(err)
	}
	stage, err := testcluster.Stage(".", append(testcluster.MPIPrograms(), testcluster.Program{Name: "work", Source: "bench.c", Compiler: []string{"gcc"}},
		testcluster.Program{Name: "survive", Source: "mpi/survive.c", Compiler: []string{testcluster.Prefix("openmpi5") + "/bin/mpicc"}}))
	defer os.RemoveAll(stage)
	if err != nil {
		log.Print(err)
		return 1
	}
	fmt.Printf("%-42s %9s %7s  %s\n", "Work (medians in ms)", "gompiexec", "ratio", "peers, the fastest first")
	sizes := map[int]bool{}
	for _, w := range chosen {
		sizes[w.clusterSize()] = true
	}
	for _, hosts := range slices.Sorted(maps.Keys(sizes)) {
		if status := testcluster.Run(".", stage, hosts, os.Args[1:]); status != 0 {
			return status
		}
	}
	return 0
}

// clusterSize is no more than the work needs. Each host adds interfaces to the login host, which MPI libraries probe.
func (w work) clusterSize() int { return max(1, w.hosts) }

// maxFailures drops a peer that hangs or fails, as Open MPI's does on short jobs.
const maxFailures = 2

type result struct {
	launcher
	times    []float64
	failures int
}

func (r *result) median() float64 {
	if len(r.times) == 0 || r.failures >= maxFailures {
		return float64(limit.Milliseconds())
	}
	slices.Sort(r.times)
	return r.times[len(r.times)/2]
}

func (w work) measure() {
	if w.slurm {
		defer w.allocate()()
	}
	if w.setUp != nil {
		defer w.setUp(w)()
	}
	if w.large {
		makeLargeProgram()
	}
	if w.warm {
		defer func() { _ = exec.Command("gompiexec", "--stop-warm").Run() }()
	}
	var results []*result
	for _, l := range append([]launcher{*cmp.Or(w.us, &ours)}, w.peers...) {
		results = append(results, &result{launcher: l})
	}
	// The first round is not counted. Each round starts with another launcher.
	for round := range w.rounds + 1 {
		for i := range results {
			r := results[(round+i)%len(results)]
			if r.failures >= maxFailures {
				continue
			}
			if elapsed, err := w.run(r.launcher); err != nil {
				r.failures++
			} else if round > 0 {
				r.times = append(r.times, elapsed.Seconds()*1000)
			}
		}
	}
	us, peers := results[0], results[1:]
	slices.SortStableFunc(peers, func(a, b *result) int { return cmp.Compare(a.median(), b.median()) })
	var others []string
	for _, r := range peers {
		others = append(others, r.name+" "+r.figure())
	}
	ratio := "-"
	if us.failures == 0 && peers[0].failures < maxFailures {
		ratio = fmt.Sprintf("%.2fx", peers[0].median()/us.median())
	}
	fmt.Printf("%-42s %9s %7s  %s\n", w.name, us.figure(), ratio, strings.Join(others, ", "))
}

func (r *result) figure() string {
	if r.failures >= maxFailures || r.failures > 0 && r.name == ours.name {
		return "failed"
	}
	return fmt.Sprintf("%.1f", r.median())
}

const (
	limit = 30 * time.Second
	// A program may note when it has crashed, and when others have got over that.
	crashNote, recoveryNote = "crashed-at", "heard-at"
)

func (w work) run(l launcher) (time.Duration, error) {
	if w.hung != "" {
		pids, end, err := w.hang()
		if err != nil {
			return 0, err
		}
		defer end()
		w.pids = pids
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	args := append(l.args(w), strings.Fields(w.program)...)
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Env = append(os.Environ(), w.env...)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	if w.input > 0 {
		input, err := os.Create("input")
		if err != nil {
			return 0, err
		}
		defer input.Close()
		if command.Stdin = input; input.Truncate(w.input) != nil {
			return 0, os.ErrInvalid
		}
	}
	_ = os.Remove(crashNote)
	_ = os.Remove(recoveryNote)
	time.Sleep(w.pause()) // for the last launcher's processes to go
	start := time.Now()
	err := command.Run()
	end := time.Now()
	if crashed, noted := readNote(crashNote); noted {
		recovered, noted := readNote(recoveryNote)
		switch {
		case noted:
			return recovered.Sub(crashed), nil
		case w.recovers:
			return 0, os.ErrNotExist
		}
		return end.Sub(crashed), ctx.Err()
	}
	return end.Sub(start) - w.sleeps, err
}

func readNote(path string) (when time.Time, noted bool) {
	note, _ := os.ReadFile(path)
	nanoseconds, err := strconv.ParseInt(string(note), 10, 64)
	return time.Unix(0, nanoseconds), err == nil
}

func (w work) pause() time.Duration { return time.Duration(2+3*w.hosts) * time.Millisecond }

// allocate starts Slurm, and gives this process an allocation's variables.
func (w work) allocate() (release func()) {
	before := os.Environ()
	_ = os.Setenv("SLURM_CONF", "/run/cluster/slurm/slurm.conf")
	_ = exec.Command("cluster", "slurm", strconv.Itoa(w.hosts)).Run()
	salloc := exec.Command("salloc", "--quiet", "-N", strconv.Itoa(w.hosts), "--ntasks-per-node", strconv.Itoa(w.perHost),
		"sh", "-c", "env | grep ^SLURM; exec cat")
	hold, _ := salloc.StdinPipe()
	out, _ := salloc.StdoutPipe()
	if err := salloc.Start(); err != nil {
		log.Fatal(err)
	}
	variables := make([]byte, 1<<16)
	n, _ := out.Read(variables)
	setenv(strings.Split(string(variables[:n]), "\n"))
	return func() {
		hold.Close()
		_ = salloc.Wait()
		_ = exec.Command("cluster", "slurm", "stop").Run()
		os.Clearenv()
		setenv(before)
	}
}

func setenv(variables []string) {
	for _, variable := range variables {
		if name, value, found := strings.Cut(variable, "="); found {
			_ = os.Setenv(name, value)
		}
	}
}

// shell runs a script that sets something up.
func shell(script string) {
	if err := exec.Command("timeout", "60", "sh", "-ec", script).Run(); err != nil {
		log.Printf("%s: %v", script, err)
	}
}
