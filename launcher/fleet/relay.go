package fleet

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// Relay is the link of an agent that may be asked to adopt further hosts. It
// gives the agent the frames that are for it, copies the others down, and merges
// fences, exits and statistics on their way up.
// Until it adopts, it only passes frames through.
type Relay struct {
	up        wire.Link
	newDialer func(wire.Access) Dialer

	mu      sync.Mutex
	self    wire.HostID
	fleet   *Fleet
	adopted map[wire.HostID]bool // the hosts that have not ended
	settled sync.Cond            // when none is left, or the uplink is lost
	cutOff  bool
	direct  bool // the launcher is at the other end of the uplink
	merges  bool
	fences  *pmi.Merger // nil if the job keeps going after failures
	exits   *wire.ExitBatch
	queries map[int]*gathering
}

// NewRelay wraps an agent's link to whoever started it.
func NewRelay(up wire.Link, newDialer func(wire.Access) Dialer) *Relay {
	r := &Relay{up: up, newDialer: newDialer, adopted: map[wire.HostID]bool{}, queries: map[int]*gathering{}}
	r.settled.L = &r.mu
	return r
}

// Receive returns the next frame for this host.
func (r *Relay) Receive() (wire.Frame, error) {
	for {
		frame, err := r.up.Receive()
		if err != nil {
			r.uplinkLost(err)
			return frame, err
		}
		if r.route(frame) {
			return frame, nil
		}
	}
}

// route passes a frame on, and reports whether it is for this host too.
func (r *Relay) route(frame wire.Frame) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m, ok := frame.Message.(*wire.Adopt); ok {
		r.adopt(frame.Hosts[0], m)
		return false
	}
	if r.fleet == nil {
		return true
	}
	switch m := frame.Message.(type) {
	case *wire.Job:
		if m.KeepGoing {
			r.fences = nil
		}
	case *wire.Finish:
		if m.Urgency >= wire.KillRunning {
			r.exits.Hold()
		}
	case *wire.Input:
		frame.Message = &wire.Input{Offered: m.Offered, Data: slices.Clone(m.Data)} // our own agent recycles the original
	case *wire.Query:
		if r.merges {
			r.gatherUsage(m.ID, len(frame.Hosts))
		}
	case *wire.World:
		for _, run := range m.Layout {
			if r.serves(run.Host) {
				r.exits.Expect(run.Count)
			}
		}
		if r.fences != nil {
			r.fences.AddWorld(m.Layout)
		}
	}
	r.fleet.Send(frame.Hosts, frame.Message)
	own := slices.Index(frame.Hosts, r.self)
	if own > 0 { // an agent learns its number from the first
		frame.Hosts[0], frame.Hosts[own] = frame.Hosts[own], frame.Hosts[0]
	}
	return own >= 0
}

func (r *Relay) serves(host int) bool {
	return wire.HostID(host) == r.self || r.adopted[wire.HostID(host)]
}

func (r *Relay) adopt(self wire.HostID, m *wire.Adopt) {
	r.self, r.direct, r.merges = self, m.Direct, !m.TakesOver
	for _, target := range m.Targets {
		r.adopted[target.ID] = true
	}
	send := func(m wire.Message) { r.up.Send(wire.Frame{Message: m}) }
	r.exits = wire.NewExitBatch(send)
	r.fences = &pmi.Merger{Serves: r.serves, Send: func(m pmi.Message) { send(&wire.PMI{Message: m}) }}
	r.fleet = New(Config{Access: m.Access, Dialer: r.newDialer(m.Access), Up: r.Send, TakesOver: m.TakesOver})
	r.fleet.Connect(m.Targets)
}

// Send takes a frame from this host's agent or an adopted one.
func (r *Relay) Send(frame wire.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fleet == nil {
		r.up.Send(frame)
		return
	}
	switch m := frame.Message.(type) {
	case *wire.Exited:
		if r.merges {
			r.exits.Add(m.Ranks...)
			return
		}
	case *wire.PMI:
		if r.fences != nil && r.merges {
			r.fences.Handle(m.Message)
			return
		}
	case *wire.Usage:
		if r.mergeUsage(frame.Hosts, m) {
			return
		}
	case *wire.LastWords: // it must not overtake the rank's exit
		r.exits.Flush()
	case *wire.Done, *wire.Lost:
		r.exits.Flush()
		for _, host := range frame.Hosts {
			delete(r.adopted, host)
		}
		r.settled.Signal()
	}
	r.up.Send(frame)
}

// gathering is the answers to a query so far.
type gathering struct {
	usage wire.Usage
	hosts []wire.HostID
	asked int
}

// gatherLimit is how long answers wait for those of a slow host.
const gatherLimit = 500 * time.Millisecond

func (r *Relay) gatherUsage(id, hosts int) {
	r.queries[id] = &gathering{usage: wire.Usage{ID: id}, asked: hosts}
	time.AfterFunc(gatherLimit, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sendUsage(id)
	})
}

// mergeUsage reports whether the answer is in time to be merged.
func (r *Relay) mergeUsage(hosts []wire.HostID, m *wire.Usage) bool {
	g := r.queries[m.ID]
	if g == nil {
		return false
	}
	if len(hosts) == 0 {
		hosts = []wire.HostID{r.self}
	}
	g.usage.Report.Merge(m.Report)
	if g.hosts = append(g.hosts, hosts...); len(g.hosts) >= g.asked {
		r.sendUsage(m.ID)
	}
	return true
}

func (r *Relay) sendUsage(id int) {
	if g := r.queries[id]; g != nil && g.hosts != nil {
		r.up.Send(wire.Frame{Hosts: g.hosts, Message: &g.usage})
	}
	delete(r.queries, id)
}

// uplinkLost tells hosts that would outlive us if it is the launcher that has gone.
func (r *Relay) uplinkLost(cause error) {
	const timeToEnd = 5 * time.Second
	r.mu.Lock()
	abandons := r.direct && !r.merges && !errors.Is(cause, errSilent)
	if abandons {
		r.fleet.Send(slices.Collect(maps.Keys(r.adopted)), &wire.Abandoned{})
	}
	r.mu.Unlock()
	if abandons {
		time.AfterFunc(timeToEnd, r.CutOff)
	} else {
		r.CutOff()
	}
}

// CutOff says that nobody is left to relay for, and drops the links to adopted hosts.
func (r *Relay) CutOff() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cutOff = true; r.fleet != nil {
		r.fleet.cancel()
	}
	r.settled.Signal()
}

// Close waits until the adopted hosts have ended, and closes all links.
func (r *Relay) Close() {
	r.mu.Lock()
	for len(r.adopted) > 0 && !r.cutOff {
		r.settled.Wait()
	}
	fleet := r.fleet
	r.mu.Unlock()
	if fleet != nil {
		fleet.Close()
	}
	r.up.Close()
}
