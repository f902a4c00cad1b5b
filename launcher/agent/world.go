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

	"golang.org/x/sys/unix"

	"gompiexec/apinfo"
	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// world is a world's ranks on this host, while they are being started.
type world struct {
	*agent
	*wire.World
	size           int
	ranks          []*rank
	programs       map[int]*program // by command
	oversubscribed bool
	warnings       []string
}

// addWorld makes the world known at once, and starts its ranks in the background.
func (a *agent) addWorld(m *wire.World) error {
	w := &world{agent: a, World: m, size: m.Layout.Size(), programs: map[int]*program{}}
	places := m.Layout.On(a.number)
	bindings, err := w.bindings(len(places))
	processes := make([]pmi.Process, len(places))
	for i, place := range places {
		w.ranks = append(w.ranks, &rank{Rank: place, proc: pmi.Proc{World: m.ID, Rank: place.Rank}, started: make(chan struct{}), ended: make(chan struct{})})
		if bindings != nil {
			w.ranks[i].binding = bindings[i]
		}
		command := &m.Commands[place.App]
		processes[i] = pmi.Process{Args: command.Args, Dir: command.Dir, CPUs: w.ranks[i].binding.CPUs}
	}
	a.mu.Lock()
	w.oversubscribed = len(a.live)+len(places) > runtime.NumCPU()
	for _, r := range w.ranks {
		a.all[r.proc] = r
	}
	a.mu.Unlock()
	for i, client := range a.store.AddWorld(m.World, processes, w.oversubscribed) {
		w.ranks[i].client = client
	}
	if err == nil && len(places) > 0 {
		a.name = m.Names[a.number]
		a.exits.Expect(len(places))
		a.starting.Go(w.start)
	}
	return err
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
	placement, err := rankmap.Place(&rankmap.Policy{}, rankmap.Host{Topology: t}, make([]int, ranks))
	return placement.Bindings, err
}

func (w *world) start() {
	var err error
	if w.StandIn != nil {
		w.startStandIns()
	} else if err = w.prepare(); err == nil {
		err = w.guard.Mark.Apply(w.startRanks)
	}
	if failure := (*startError)(nil); errors.As(err, &failure) {
		w.send(&failure.Failed)
	} else if err != nil {
		w.fail(err)
	} else {
		w.send(&wire.Started{World: w.ID, Warnings: w.warnings})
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
	path := filepath.Join(w.guard.Dir, "apinfo")
	if w.ID > 0 {
		path += "-" + strconv.Itoa(w.ID)
	}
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

// countOffsets numbers each rank among those of its command.
func (w *world) countOffsets() {
	counts := make([]int, len(w.Commands))
	for place := range w.Layout.Ranks() {
		if place.Host == w.number {
			w.ranks[place.Local].offset = counts[place.App]
		}
		counts[place.App]++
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
	if w.Remote {
		var restore func()
		start, restore = w.job.Limits.Impose(start)
		defer restore()
	}
	var next atomic.Int64
	failures := make([]error, min(len(w.ranks), 2*runtime.NumCPU(), maxThreads))
	work := func(worker int) {
		for i := next.Add(1) - 1; int(i) < len(w.ranks) && !w.killed.Load(); i = next.Add(1) - 1 {
			if failures[worker] = w.startRank(w.ranks[i], null, start); failures[worker] != nil {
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
		command.CPUsPerRank = max(1, w.CPUsPerRank)
	}
	job.Ranks = make([]apinfo.Rank, 0, w.Layout.Size())
	for place := range w.Layout.Ranks() {
		job.Ranks = append(job.Ranks, apinfo.Rank{LocalRank: place.Local, Command: place.App, Node: nodes[place.Host]})
	}
	return job
}
