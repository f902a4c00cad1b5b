package fleet

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"gompiexec/launcher/wire"
)

// Relay is the link of an agent that may be asked to adopt further hosts. It gives the
// agent the frames that are for it, copies the others down, and merges what comes up.
// Until it adopts, it only passes frames through.
type Relay struct {
	up        wire.Link
	newDialer func(wire.Access) Dialer

	mu      sync.Mutex
	self    wire.HostID
	fleet   *Fleet
	merger  *merger
	adopted map[wire.HostID]bool // the hosts that have not ended
	settled sync.Cond            // when none is left, or the uplink is lost
	cutOff  bool
	// outlived is set if the hosts are to outlive us, and direct if the launcher is at the
	// other end of the uplink.
	outlived, direct bool
}

// NewRelay wraps an agent's link to whoever started it.
func NewRelay(up wire.Link, newDialer func(wire.Access) Dialer) *Relay {
	r := &Relay{up: up, newDialer: newDialer, adopted: map[wire.HostID]bool{}}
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
	if !r.outlived {
		r.merger.expect(frame)
	}
	r.fleet.Send(frame.Hosts, withOwnInput(frame.Message))
	own := slices.Index(frame.Hosts, r.self)
	if own > 0 { // an agent learns its number from the first
		frame.Hosts[0], frame.Hosts[own] = frame.Hosts[own], frame.Hosts[0]
	}
	return own >= 0
}

// withOwnInput copies the data that our own agent will recycle.
func withOwnInput(message wire.Message) wire.Message {
	switch m := message.(type) {
	case *wire.Input:
		return &wire.Input{Offered: m.Offered, Data: slices.Clone(m.Data)}
	case *wire.FilePart:
		copied := *m
		copied.Data = slices.Clone(m.Data)
		return &copied
	}
	return message
}

func (r *Relay) adopt(self wire.HostID, m *wire.Adopt) {
	r.self, r.direct, r.outlived = self, m.Direct, m.TakesOver
	for _, target := range m.Targets {
		r.adopted[target.ID] = true
	}
	r.merger = newMerger(r.up.Send, func(host wire.HostID) bool { return host == self || r.adopted[host] })
	role := Relaying
	if self == wire.Keeper {
		role = Keeping
	}
	r.fleet = New(Config{Role: role, Access: m.Access, Dialer: r.newDialer(m.Access), Up: r.Send, TakesOver: m.TakesOver})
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
	if len(frame.Hosts) == 0 {
		frame.Hosts = []wire.HostID{r.self}
	}
	if !r.outlived && r.merger.take(frame) {
		return
	}
	switch frame.Message.(type) {
	case *wire.Done, *wire.Lost:
		for _, host := range frame.Hosts {
			delete(r.adopted, host)
		}
		r.settled.Signal()
	}
	r.up.Send(frame)
}

// uplinkLost tells hosts that would outlive us if it is the launcher that has gone.
func (r *Relay) uplinkLost(cause error) {
	const timeToEnd = 5 * time.Second
	r.mu.Lock()
	abandons := r.direct && r.outlived && !errors.Is(cause, errSilent)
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
	r.cutOff = true
	if r.fleet != nil {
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
