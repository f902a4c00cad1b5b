package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"gompiexec/apinfo"
	"gompiexec/launcher/preload"
	"gompiexec/launcher/process"
	"gompiexec/launcher/tracer"
	"gompiexec/launcher/tree"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// world is a world's ranks on this host.
type world struct {
	*agent
	*wire.World
	size           int
	ranks          []*rank
	programs       map[int]*program // by command
	oversubscribed bool
	warnings       []string
	receiver       *preload.Receiver // nil if there is nothing to copy
	cancelled      atomic.Bool
	cleanExits     atomic.Int64
	started        chan struct{} // closed once no more of its ranks will be
}

func (a *agent) newWorld(m *wire.World) *world {
	w := &world{agent: a, World: m, size: m.Layout.Size(), programs: map[int]*program{}, started: make(chan struct{})}
	for _, place := range m.Layout.On(a.number) {
		r := &rank{Rank: place, host: m.Names[a.number], proc: pmi.Proc{World: m.ID, Rank: place.Rank}, started: make(chan struct{}), ended: make(chan struct{})}
		r.tree = &tree.Rank{Proc: new(r.proc), Variables: []string{"PALS_APID=" + w.APID, "PMI_RANK=" + strconv.Itoa(place.Rank)}}
		w.ranks = append(w.ranks, r)
	}
	if m.Preload != nil && w.ranks != nil {
		w.receiver = preload.NewReceiver(m.Preload, m.ID, a.send, a.guard.Note)
	}
	return w
}

// addWorld makes the world known at once, and starts its ranks in the background.
func (a *agent) addWorld(m *wire.World) {
	w := a.newWorld(m)
	bindings, err := w.bindings(len(w.ranks))
	processes := make([]pmi.Process, len(w.ranks))
	for i, r := range w.ranks {
		if bindings != nil {
			r.binding = bindings[i]
		}
		command := &m.Commands[r.App]
		processes[i] = pmi.Process{Args: command.Args, Dir: command.Dir, CPUs: r.binding.CPUs}
	}
	a.mu.Lock()
	w.oversubscribed = len(a.live)+len(w.ranks) > runtime.NumCPU()
	for _, r := range w.ranks {
		a.all[r.proc] = r
	}
	a.mu.Unlock()
	for i, client := range a.store.AddWorld(m.World, processes, w.oversubscribed) {
		w.ranks[i].client = client
	}
	if len(w.ranks) > 0 {
		a.name, a.worlds[m.ID] = m.Names[a.number], w
		a.exits.Expect(len(w.ranks))
		a.starting.Go(func() { w.start(err) })
	}
}

// cancel kills the ranks of a spawn that has failed.
func (w *world) cancel() {
	w.cancelled.Store(true)
	if w.receiver != nil {
		w.receiver.Cancel()
	}
	<-w.started
	ranks := make([]*tree.Rank, len(w.ranks))
	for i, r := range w.ranks {
		ranks[i] = r.tree
	}
	w.tree.KillRanks(ranks...)
}

// retire forgets a world whose ranks have all ended.
func (a *agent) retire(id int) {
	a.store.Retire(id)
	w := a.worlds[id]
	if w == nil {
		return
	}
	delete(a.worlds, id)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range w.ranks {
		delete(a.all, r.proc)
	}
	if a.guard != nil {
		_ = os.Remove(w.apinfoPath())
	}
}

func (w *world) apinfoPath() string {
	if w.ID == 0 {
		return filepath.Join(w.guard.Dir, "apinfo")
	}
	return filepath.Join(w.guard.Dir, "apinfo-"+strconv.Itoa(w.ID))
}

// bindings returns the launcher's plan, or the default placement.
func (w *world) bindings(ranks int) ([]rankmap.Binding, error) {
	if planned := w.planned; planned != nil {
		w.planned = nil
		return planned, nil
	}
	if ranks < 2 || w.StandIn != nil || !topology.HostHasSeveralNodes() {
		return nil, nil // in effect unbound
	}
	t, err := topology.ReadHost()
	if err != nil {
		return nil, err
	}
	placement, err := rankmap.Place(rankmap.Host{Topology: t}, rankmap.Alike(&rankmap.Policy{}, ranks))
	return placement.Bindings, err
}

// start takes the error of placing the ranks, if there was one.
func (w *world) start(err error) {
	defer close(w.started)
	if w.StandIn != nil {
		w.startStandIns()
		w.send(&wire.Started{World: w.ID})
		return
	}
	if err == nil {
		err = w.prepare()
	}
	if w.receiver != nil {
		w.receiver.Done()
	}
	if err == nil {
		err = w.guard.Mark.Apply(w.startRanks)
	}
	status := syscall.WaitStatus(unix.SIGKILL)
	if err == nil {
		w.send(&wire.Started{World: w.ID, Warnings: w.warnings})
	} else {
		failure := &startError{wire.Failed{Status: wire.StatusLaunchFailure, Cause: err.Error()}}
		errors.As(err, &failure)
		failure.Unstarted, status = &w.ID, syscall.WaitStatus(failure.Status<<8)
		w.send(&failure.Failed)
	}
	for _, r := range w.ranks {
		if r.tree.PID == 0 {
			w.exits.Add(wire.Exit{Proc: r.proc, Status: status, Stage: r.client.Leave(), ByUs: true})
		}
	}
	if w.ID == 0 {
		w.feeder.Start(w.send)
	}
}

func (w *world) startStandIns() {
	for _, r := range w.ranks {
		go func() {
			r.client.Converse(w.StandIn(r.proc.Rank))
			w.exits.Add(wire.Exit{Proc: r.proc, Stage: r.client.Leave()})
		}()
	}
}

// prepare does all that can fail before any rank has started.
func (w *world) prepare() error {
	path := w.apinfoPath()
	data, err := describe(w.World, w.job.Apinfo).Encode()
	if err != nil {
		return fmt.Errorf("cannot write apinfo: %w", err)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil { // no place has room
		w.warnings, path = append(w.warnings, fmt.Sprintf("cannot write apinfo, which only Cray's MPI needs: %v", errors.Unwrap(err))), ""
	}
	shared, err := w.sharedEnv(path)
	if err != nil {
		return err
	}
	for _, r := range w.ranks {
		if w.programs[r.App] == nil {
			if w.programs[r.App], err = w.newProgram(r, shared); err != nil {
				return err
			}
		}
	}
	if w.Commands[0].PerRank {
		w.countOffsets()
	}
	return nil
}

// countOffsets does as _in_range in Slurm's multi_prog.c.
func (w *world) countOffsets() {
	offsets := map[int]int{}
	for _, c := range w.Commands {
		for offset, rank := range c.Listed {
			offsets[rank] = offset
		}
	}
	for _, r := range w.ranks {
		offset, isListed := offsets[r.proc.Rank]
		if !isListed {
			offset = r.proc.Rank
		}
		r.offset = offset
	}
}

// startRanks starts them on several threads, since each start waits for an exec.
func (w *world) startRanks(start process.StartFunc) error {
	const maxThreads = 8
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	if w.job.Backtrace {
		start = tracer.Following(start)
	}
	if w.Remote && !w.SlurmSetLimits {
		var restore func()
		start, restore = process.Limits(w.job.Limits).Impose(start)
		defer restore()
	}
	var next atomic.Int64
	failures := make([]error, min(len(w.ranks), 2*runtime.NumCPU(), maxThreads))
	work := func(worker int) {
		for i := next.Add(1) - 1; int(i) < len(w.ranks) && !w.killed.Load() && !w.cancelled.Load(); i = next.Add(1) - 1 {
			failures[worker] = w.startRank(w.ranks[i], null, start)
			if failures[worker] != nil {
				next.Store(int64(len(w.ranks)))
				return
			}
		}
	}
	var workers sync.WaitGroup
	for worker := 1; worker < len(failures); worker++ {
		workers.Go(func() { work(worker) })
	}
	work(0)
	workers.Wait()
	return cmp.Or(failures...)
}

// describe gives a world in apinfo's terms, where nodes are numbered as ranks reach them.
func describe(w *wire.World, version int) *apinfo.Job {
	job := &apinfo.Job{Version: version, Commands: make([]apinfo.Command, len(w.Commands))}
	nodes := make([]int, len(w.Hosts))
	for node, host := range w.Layout.Hosts() {
		nodes[host] = node
		job.Nodes = append(job.Nodes, apinfo.NewNode(w.Hosts[host]))
	}
	onHost := map[rankmap.Run]int{}
	for _, run := range w.Layout {
		key, command := rankmap.Run{Host: run.Host, App: run.App}, &job.Commands[run.App]
		onHost[key] += run.Count
		command.Ranks += run.Count
		command.RanksPerNode = max(command.RanksPerNode, onHost[key])
		command.CPUsPerRank = w.Commands[run.App].CPUsPerRank
	}
	job.Ranks = make([]apinfo.Rank, 0, w.Layout.Size())
	for place := range w.Layout.Ranks() {
		job.Ranks = append(job.Ranks, apinfo.Rank{LocalRank: place.Local, Command: place.App, Node: nodes[place.Host]})
	}
	return job
}
