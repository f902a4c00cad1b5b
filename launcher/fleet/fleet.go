// Package fleet joins the launcher to its agents. A small job has a link to each
// host. Past a fan-out, agents reach further agents and relay for them, so that
// no process has many connections and a message crosses each link once.
//
// Each process of the tree has a Fleet for each job, and a Relay towards the launcher. The
// connections may outlive a job and carry several (standing.go). The keeper holds the top
// of such a tree between launches.
package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"gompiexec/launcher/transport"
	"gompiexec/launcher/wire"
)

// Dialer is what a Fleet needs of transport.Dialer.
type Dialer interface {
	Prepare(context.Context, []*wire.Target)
	Delegate(*wire.Target) bool
	IsLocal(wire.Target) bool
	Dial(context.Context, wire.Target) (wire.Link, error)
	Suspend() (resume func())
	RunsPrograms() bool
	Wait()
}

// Role is where a Fleet stands in the tree.
type Role int

// The roles.
const (
	// Launching is the root. It has every way to log in, and serves its own host itself.
	Launching Role = iota
	// Keeping is the keeper's. It has the launcher's keys, but cannot ask the user.
	Keeping
	// Relaying is an agent's. Like the keeper, it gives back a host that it cannot reach.
	Relaying
)

// Config is how a Fleet reaches hosts, and reports.
type Config struct {
	Role   Role
	Access wire.Access
	Dialer Dialer
	// Up gets every frame from every host, with its hosts filled in. Each host
	// ends with a Done or a Lost. It must not block.
	Up func(wire.Frame)
	// Local serves the launching host.
	Local func(wire.Link)
	// TakesOver has the hosts behind a lost relay run on.
	TakesOver bool
}

// Fleet is the hosts that one process reaches, directly or through others.
type Fleet struct {
	Config
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	routes  map[wire.HostID]*branch
	targets map[wire.HostID]wire.Target // those left to an agent, until they say Hello
	relayed map[wire.HostID]*relayed    // if we take over
	unended int
}

// branch is a link, and the hosts behind it that have not ended.
type branch struct {
	head  wire.HostID
	send  func(wire.Frame)
	hosts map[wire.HostID]bool
}

// New returns a Fleet with no hosts.
func New(config Config) *Fleet {
	f := &Fleet{Config: config, routes: map[wire.HostID]*branch{}, targets: map[wire.HostID]wire.Target{}, relayed: map[wire.HostID]*relayed{}}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	return f
}

// Connect reaches more hosts, and does not block. Each will send Hello or Lost.
func (f *Fleet) Connect(targets []wire.Target) {
	f.mu.Lock()
	f.unended += len(targets)
	f.mu.Unlock()
	var remote []wire.Target
	for _, target := range targets {
		if f.Role == Launching && f.Dialer.IsLocal(target) {
			f.startLocal(target.ID)
		} else {
			remote = append(remote, target)
		}
	}
	if remote == nil {
		return
	}
	f.tasks.Go(func() {
		if f.Access.KeepWarm == 0 || f.Role != Launching || !f.connectWarm(remote) {
			f.connectCold(remote)
		}
	})
}

func (f *Fleet) connectCold(targets []wire.Target) {
	pointers := make([]*wire.Target, len(targets))
	for i := range targets {
		pointers[i] = &targets[i]
	}
	f.Dialer.Prepare(f.ctx, pointers)
	f.branchOut(targets)
}

// connectWarm leaves the hosts to the keeper, and reports whether there is one.
func (f *Fleet) connectWarm(targets []wire.Target) bool {
	link, err := callKeeper(f.Access)
	if err == nil {
		f.serve(link, wire.Keeper, targets)
	}
	return err == nil
}

func (f *Fleet) fail(target wire.Target, err error) {
	f.receive(&branch{head: target.ID}, wire.Frame{Message: &wire.Lost{Cause: err.Error(), Retry: f.Role != Launching}})
}

// branchOut cuts the hosts into at most FanOut groups, and dials the first of each.
func (f *Fleet) branchOut(targets []wire.Target) {
	var delegable []wire.Target
	for _, target := range targets {
		if delegated := target; len(targets) > f.Access.FanOut && f.Dialer.Delegate(&delegated) {
			delegable = append(delegable, delegated)
		} else {
			f.tasks.Go(func() { f.dial(target, nil) })
		}
	}
	for groups := f.Access.FanOut; len(delegable) > 0; groups-- {
		size := (len(delegable) + groups - 1) / groups
		group := delegable[:size]
		delegable = delegable[size:]
		f.tasks.Go(func() { f.dial(group[0], group[1:]) })
	}
}

func (f *Fleet) dial(head wire.Target, rest []wire.Target) {
	if f.Role != Relaying {
		head.Delegated = nil // the launching host has every way to log in
	}
	link, err := f.Dialer.Dial(f.ctx, head)
	if err != nil {
		if errors.Is(err, transport.ErrLocal) && f.Role == Launching {
			f.startLocal(head.ID)
		} else {
			f.fail(head, err)
		}
		f.branchOut(rest)
		return
	}
	f.serve(link, head.ID, rest)
}

// serve has the head of a link adopt the rest, and reads the link until it ends.
func (f *Fleet) serve(link wire.Link, head wire.HostID, rest []wire.Target) {
	b := f.addBranch(head, rest, link.Send)
	if len(rest) > 0 {
		adopt := &wire.Adopt{Access: f.Access, Targets: rest, TakesOver: f.TakesOver, Direct: f.Role == Launching}
		link.Send(wire.Frame{Hosts: []wire.HostID{head}, Message: adopt})
	}
	context.AfterFunc(f.ctx, link.Close)
	for {
		frame, err := link.Receive()
		if err != nil {
			f.lose(b, err)
			return
		}
		f.receive(b, frame)
	}
}

func (f *Fleet) startLocal(id wire.HostID) {
	down := wire.NewQueue[wire.Frame]()
	b := f.addBranch(id, nil, down.Put)
	context.AfterFunc(f.ctx, down.Close)
	f.tasks.Go(func() {
		f.Local(wire.MemoryLink{In: down, Out: func(frame wire.Frame) { f.receive(b, frame) }, Done: down.Close})
	})
}

func (f *Fleet) addBranch(head wire.HostID, rest []wire.Target, send func(wire.Frame)) *branch {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := &branch{head: head, send: send, hosts: map[wire.HostID]bool{}}
	if head != wire.Keeper {
		f.routes[head], b.hosts[head] = b, true
	}
	for _, target := range rest {
		f.routes[target.ID], f.targets[target.ID], b.hosts[target.ID] = b, target, true
	}
	return b
}

func (f *Fleet) receive(b *branch, frame wire.Frame) {
	if len(frame.Hosts) == 0 {
		frame.Hosts = []wire.HostID{b.head}
	}
	f.mu.Lock()
	frame, again := f.note(b, frame)
	f.mu.Unlock()
	if frame.Message != nil {
		f.Up(frame)
	}
	if again != nil {
		f.tasks.Go(func() { f.connectCold(again) })
	}
}

// note returns what is to be passed up of a frame, and the hosts to dial again. The caller
// holds f.mu.
func (f *Fleet) note(b *branch, frame wire.Frame) (up wire.Frame, again []wire.Target) {
	up = frame
	if f.Role == Launching && f.TakesOver && !f.track(b, frame) {
		up = wire.Frame{}
	}
	switch m := frame.Message.(type) {
	case *wire.Hello:
		delete(f.targets, frame.Hosts[0])
		return up, nil
	case *wire.Done:
	case *wire.Lost:
		unreached := f.unreached(frame.Hosts)
		switch {
		case f.Role == Relaying || f.ctx.Err() != nil:
		case (m.Retry || b.head == wire.Keeper) && len(unreached) == len(frame.Hosts):
			up, again = wire.Frame{}, unreached
		case f.Role == Keeping:
		case f.TakesOver && m.Retry: // no host is to blame
			up, again = wire.Frame{}, f.takeOver(frame.Hosts)
		case f.TakesOver:
			if r := f.relayed[frame.Hosts[0]]; r != nil && r.resuming {
				m.Cause = "its relay was lost, and then: " + m.Cause
			}
			up.Hosts, again = frame.Hosts[:1], f.takeOver(frame.Hosts[1:])
		}
	default:
		return up, nil
	}
	for _, host := range frame.Hosts {
		delete(b.hosts, host)
		delete(f.routes, host)
		delete(f.targets, host)
	}
	for _, host := range up.Hosts {
		delete(f.relayed, host)
		f.unended--
	}
	return up, again
}

// unreached returns those of the hosts that were left to an agent, and have not said Hello.
func (f *Fleet) unreached(hosts []wire.HostID) (targets []wire.Target) {
	for _, host := range hosts {
		if target, ok := f.targets[host]; ok {
			targets = append(targets, target)
		}
	}
	return targets
}

// AllEnded reports whether every host has said Done or been lost.
func (f *Fleet) AllEnded() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.unended == 0
}

// lose reports the hosts that a broken link leaves unfinished, its head first.
func (f *Fleet) lose(b *branch, cause error) {
	f.mu.Lock()
	hosts := slices.Sorted(maps.Keys(b.hosts))
	f.mu.Unlock()
	if i := slices.Index(hosts, b.head); i > 0 {
		hosts[0], hosts[i] = hosts[i], hosts[0]
	}
	if len(hosts) > 0 {
		f.receive(b, wire.Frame{Hosts: hosts, Message: &wire.Lost{Cause: cause.Error(), Retry: b.head == wire.Keeper}})
	}
}

// Send sends a message to hosts, once over each link. Hosts that have ended
// are passed over.
func (f *Fleet) Send(hosts []wire.HostID, m wire.Message) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.relayed) > 0 {
		hosts = slices.DeleteFunc(slices.Clone(hosts), func(host wire.HostID) bool {
			r := f.relayed[host]
			if r != nil {
				r.keep(m)
			}
			return r != nil && r.resuming
		})
	}
	if len(hosts) == 1 {
		if b := f.routes[hosts[0]]; b != nil {
			b.send(wire.Frame{Hosts: hosts, Message: m})
		}
		return
	}
	byBranch := map[*branch][]wire.HostID{}
	for _, host := range hosts {
		if b := f.routes[host]; b != nil {
			byBranch[b] = append(byBranch[b], host)
		}
	}
	for b, hosts := range byBranch {
		b.send(wire.Frame{Hosts: hosts, Message: m})
	}
}

// Close drops every link, which ends any agent that is left, and waits for our
// own processes.
func (f *Fleet) Close() {
	f.cancel()
	f.tasks.Wait()
	f.Dialer.Wait()
}
