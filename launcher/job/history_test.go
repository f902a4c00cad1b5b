package job

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gompiexec/launcher/cmdline"
	"gompiexec/launcher/plan"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/topology"
)

var histories = flag.Int("histories", 100_000, "how many TestHistories plays")

const (
	hostCount = 4
	hostSlots = 3 // and as many CPUs
)

// TestHistories drives the state machine through random histories. Agents and ranks are
// models (model_test.go), and what must hold is in rules_test.go. To the machine, a tree
// and a keeper are hosts that are lost together and frames that come from no host.
func TestHistories(t *testing.T) {
	if testing.Short() {
		*histories /= 20
	}
	seed, _ := strconv.ParseUint(cmp.Or(os.Getenv("RAPID_SEED"), "1"), 10, 64)
	hardware, requests, statuses := smallHost(t), map[string]*cmdline.Request{}, map[int]int{}
	for i := range *histories {
		play := func(logs bool) *history {
			h := &history{Rand: rand.New(rand.NewPCG(seed, uint64(i))), hardware: hardware, logs: logs}
			line := h.commandLine()
			if requests[line] == nil {
				var err error
				if requests[line], err = cmdline.Parse(strings.Fields(line)); err != nil {
					t.Fatal(err)
				}
			}
			h.note("%s", line)
			h.play(requests[line])
			return h
		}
		h := play(false)
		if h.broken != "" {
			t.Fatalf("history %d: %s\n%s", i, h.broken, strings.Join(play(true).log, "\n"))
		}
		statuses[h.status]++
	}
	t.Logf("histories by status: %v", statuses)
	if statuses[0] < *histories/10 {
		t.Error("too few histories go well to show anything")
	}
}

func smallHost(t *testing.T) *topology.Topology {
	root := t.TempDir()
	files := map[string]string{"online": fmt.Sprint("0-", hostSlots-1)}
	for cpu := range hostSlots {
		files[fmt.Sprintf("cpu%d/topology/thread_siblings", cpu)] = fmt.Sprintf("%x", 1<<cpu)
		files[fmt.Sprintf("cpu%d/topology/core_siblings", cpu)] = fmt.Sprintf("%x", 1<<hostSlots-1)
	}
	for name, text := range files {
		path := filepath.Join(root, "sys/devices/system/cpu", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	hardware, err := topology.Read(root)
	if err != nil {
		t.Fatal(err)
	}
	return hardware
}

// history stands for the loop, and for all that is beyond it.
type history struct {
	*rand.Rand
	hardware *topology.Topology
	job      *Job
	planner  *plan.Planner
	rules

	agents  []*modelAgent
	pending []Event // the ends of tasks, which come in any order
	timers  []timer
	attempt int
	now     time.Duration
	faults  int  // that may still happen
	keeper  bool // merged frames come from it
	stuck   Task // never finishes
	over    bool
	status  int

	logs bool
	log  []string
}

type timer struct {
	due   time.Duration
	event Event
}

func (h *history) oneIn(n int) bool { return h.IntN(n) == 0 }

func (h *history) note(format string, args ...any) {
	if h.logs {
		h.log = append(h.log, fmt.Sprintf(format, args...))
	}
}

func (h *history) commandLine() string {
	line := fmt.Sprint("-rmk user -n ", 1+h.IntN(6))
	for _, option := range []string{" --keep-going", " --stdin all", " --timeout 5", " --bind-to hwthread --oversubscribe", " --pool p --pool-wait 9"} {
		if h.oneIn(3) {
			line += option
		}
	}
	for _, option := range []string{" --with-ft ulfm", " --restarts 2"} {
		if h.oneIn(4) {
			line += option
		}
	}
	return line + " app"
}

func (h *history) play(request *cmdline.Request) {
	h.job, h.faults, h.keeper = New(Config{Request: request}), h.IntN(4), h.oneIn(3)
	if h.oneIn(20) && request.Timeout > 0 {
		h.stuck = []Task{Preparing, Opening, Releasing, Closing}[h.IntN(4)]
	} else if h.oneIn(20) && request.Pool != "" {
		h.stuck = Joining
	}
	h.step(Begun{})
	for idle, steps := 0, 0; !h.over && h.broken == ""; steps++ {
		switch {
		case h.faults > 0 && h.oneIn(40):
			h.faults--
			h.inject()
		case !h.oneIn(100) && h.move():
			idle = 0
		case h.fireTimer():
			idle++
		case !h.move():
			idle = 1000
		}
		h.require(idle < 1000 && steps < 100_000, "the job does not end")
	}
	h.checkEnd()
}

// move does one thing that can happen now, and reports whether there was one.
func (h *history) move() bool {
	start := h.IntN(len(h.agents) + 1)
	for i := range len(h.agents) + 1 {
		if k := (start + i) % (len(h.agents) + 1); k < len(h.agents) && h.agents[k].move() {
			return true
		} else if k == len(h.agents) && len(h.pending) > 0 {
			next := h.IntN(len(h.pending))
			event := h.pending[next]
			h.pending = slices.Delete(h.pending, next, next+1)
			h.step(event)
			return true
		}
	}
	return false
}

func (h *history) fireTimer() bool {
	if len(h.timers) == 0 {
		return false
	}
	next := slices.MinFunc(h.timers, func(a, b timer) int { return cmp.Compare(a.due, b.due) })
	i := slices.Index(h.timers, next)
	h.timers, h.now = slices.Delete(h.timers, i, i+1), next.due
	h.step(next.event)
	return true
}

func (h *history) inject() {
	switch kind := h.IntN(8); {
	case kind == 0:
		h.step(Signalled{[]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT}[h.IntN(3)]})
	case kind == 1:
		h.step(Signalled{[]syscall.Signal{syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGUSR1}[h.IntN(3)]})
	case kind == 2:
		h.questions++
		h.step(Asked{Caller: 1})
	case len(h.agents) == 0:
	case kind <= 4:
		h.loseHosts()
	default:
		h.agents[h.IntN(len(h.agents))].failRank()
	}
}

// loseHosts loses an agent or its link, now and then with the hosts behind it.
func (h *history) loseHosts() {
	var ids []wire.HostID
	for _, a := range h.agents[h.IntN(len(h.agents)):] {
		if !a.gone && (ids == nil || h.oneIn(3)) {
			a.gone, a.ended, a.up, ids = true, true, nil, append(ids, a.id)
		}
	}
	if ids != nil {
		h.pending = append(h.pending, Received{Job: h.attempt, Hosts: ids, Message: &wire.Lost{Cause: "lost"}})
	}
}

func (h *history) step(event Event) {
	if frame, ok := event.(Received); ok {
		h.note("%v from %v: %T%+v", h.now, frame.Hosts, frame.Message, frame.Message)
	} else {
		h.note("%v %T%+v", h.now, event, event)
	}
	h.expect(event)
	for _, effect := range h.job.Step(event) {
		if send, ok := effect.(Send); ok {
			h.note("    to %v: %T%+v", send.Hosts, send.Message, send.Message)
		} else {
			h.note("    %T%+v", effect, effect)
		}
		h.check(effect)
		h.carryOut(effect)
	}
	h.checkState()
}

func (h *history) finishLater(task Task) {
	if task != h.stuck {
		h.pending = append(h.pending, Finished{Task: task})
	}
}

var allHosts, _ = machines.ParseList(fmt.Sprintf("n[1-%d]:%d", hostCount, hostSlots))

func (h *history) prepare() {
	var err error
	h.planner, err = plan.New(h.job.Request, plan.Surroundings{Machines: allHosts, Forwarded: func(wire.Access) []string { return nil }})
	h.require(err == nil, "no planner")
	h.pending = append(h.pending, Prepared{h.planner})
}

func (h *history) carryOut(effect Effect) {
	switch e := effect.(type) {
	case Task:
		if e != Preparing || h.stuck == Preparing {
			h.finishLater(e)
			return
		}
		h.prepare()
	case Dismiss:
		h.agents, h.attempt = nil, h.attempt+1
	case Recover:
		if h.oneIn(8) {
			h.pending = append(h.pending, Finished{Task: Preparing, Err: errors.New("no spare")})
		} else {
			h.prepare()
		}
	case Open:
		h.finishLater(Opening)
	case Close:
		h.finishLater(Closing)
	case ReadHints:
		hints, err := h.planner.ReadHints(e.Spawn, e.Dir)
		h.pending = append(h.pending, HintsRead{hints, err})
	case After:
		h.timers = append(h.timers, timer{h.now + e.Delay, e.Timer})
	case Watch:
		h.timers = append(h.timers, timer{h.now + WatchTick, Watched{Attempt: e.Attempt}})
	case Connect:
		for _, target := range e.Targets {
			h.agents = append(h.agents, &modelAgent{history: h, id: target.ID, up: []wire.Message{&wire.Hello{}}})
		}
	case GiveJob:
		for _, host := range e.Hosts {
			h.agents[host.ID].hasJob = true
		}
	case Send:
		for _, id := range e.Hosts {
			h.agents[id].down = append(h.agents[id].down, e.Message)
		}
	case ForwardInput:
		for _, id := range e.Hosts {
			h.agents[id].owesInput = true
		}
	case InputTaken:
		h.agents[e.Host].owesInput = false
	case Exit:
		h.over, h.status = true, e.Status
	}
}
