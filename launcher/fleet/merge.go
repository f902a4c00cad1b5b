package fleet

import (
	"maps"
	"slices"
	"time"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// merger joins what a relay's hosts send up, so that the launcher hears from each branch
// and not from each host. It is not safe for concurrent use.
type merger struct {
	up     func(wire.Frame)
	serves func(wire.HostID) bool

	exits   *wire.Exits
	queries map[int]*wire.Gathering[wire.Frame]
	worlds  []rankmap.Index
	// rounds is by fence, in order. It is nil in a job that keeps going, where only the
	// launcher knows which hosts will never arrive.
	rounds map[string][]*round
}

// round is one round of a fence.
type round struct {
	wire.Gathering[*pmi.Arrival]
	missing map[int]int // by host
}

// usagePatience is how long answers wait for those of a slow host.
const usagePatience = 500 * time.Millisecond

func newMerger(up func(wire.Frame), serves func(wire.HostID) bool) *merger {
	m := &merger{up: up, serves: serves, queries: map[int]*wire.Gathering[wire.Frame]{}, rounds: map[string][]*round{}}
	m.exits = wire.NewExits(m.send)
	return m
}

func (m *merger) send(message wire.Message) { m.up(wire.Frame{Message: message}) }

// expect learns from a frame on its way down what will come up.
func (m *merger) expect(frame wire.Frame) {
	switch message := frame.Message.(type) {
	case *wire.Job:
		if message.KeepGoing {
			m.rounds = nil
		}
	case *wire.Finish:
		if message.Urgency >= wire.KillRunning {
			m.exits.Hold()
		}
	case *wire.Query:
		m.queries[message.ID] = &wire.Gathering[wire.Frame]{Send: m.sendUsage, Patience: usagePatience}
		m.queries[message.ID].Expect(len(frame.Hosts))
	case *wire.World:
		m.worlds = append(m.worlds, message.Layout.Index())
		for _, run := range message.Layout {
			if m.serves(wire.HostID(run.Host)) {
				m.exits.Expect(run.Count)
			}
		}
	}
}

// take reports whether it has taken a frame on its way up.
func (m *merger) take(frame wire.Frame) bool {
	switch message := frame.Message.(type) {
	case *wire.Exited:
		m.exits.Add(message.Ranks...)
		return true
	case *wire.Usage:
		g := m.queries[message.ID]
		if g != nil && g.Add(frame, len(frame.Hosts), false) {
			delete(m.queries, message.ID)
		}
		return g != nil
	case *wire.PMI:
		return m.rounds != nil && m.takeFence(message.Message)
	case *wire.LastWords, *wire.Done, *wire.Lost: // they must not overtake an exit
		m.exits.Flush()
	}
	return false
}

func (m *merger) sendUsage(parts []wire.Frame) {
	merged, hosts := &wire.Usage{}, []wire.HostID(nil)
	for _, part := range parts {
		usage := part.Message.(*wire.Usage)
		merged.ID, hosts = usage.ID, append(hosts, part.Hosts...)
		merged.Report.Merge(usage.Report)
	}
	m.up(wire.Frame{Hosts: hosts, Message: merged})
}

// takeFence lets the launcher hear of each round once when it opens, so that it can notice
// a member that will never come, and once when it is complete here.
func (m *merger) takeFence(message pmi.Message) bool {
	if w := message.Waiting; w != nil {
		_, opened := m.roundLacking(w.Fence, w.Host)
		return !opened
	}
	a := message.Arrival
	if a == nil {
		return false
	}
	r, opened := m.roundLacking(a.Fence, a.Hosts[0])
	for _, host := range a.Hosts {
		delete(r.missing, host)
	}
	switch key, complete := a.Fence.Key(), r.Add(a, len(a.Hosts), false); {
	case complete && len(m.rounds[key]) == 1:
		delete(m.rounds, key)
	case complete:
		m.rounds[key] = m.rounds[key][1:]
	case opened:
		m.send(&wire.PMI{Waiting: &pmi.Waiting{Fence: a.Fence, Host: a.Hosts[0]}})
	}
	return true
}

func (m *merger) roundLacking(f pmi.Fence, host int) (r *round, opened bool) {
	key := f.Key()
	if i := slices.IndexFunc(m.rounds[key], func(r *round) bool { return r.missing[host] > 0 }); i >= 0 {
		return m.rounds[key][i], false
	}
	r = &round{missing: f.MembersByHost(func(world int) rankmap.Index { return m.worlds[world] })}
	maps.DeleteFunc(r.missing, func(host, _ int) bool { return !m.serves(wire.HostID(host)) })
	r.Expect(len(r.missing))
	r.Send = func(parts []*pmi.Arrival) {
		merged := &pmi.Arrival{Fence: f}
		for _, part := range parts {
			merged.Hosts, merged.Data = append(merged.Hosts, part.Hosts...), append(merged.Data, part.Data...)
		}
		m.send(&wire.PMI{Arrival: merged})
	}
	m.rounds[key] = append(m.rounds[key], r)
	return r, true
}
