package pmi

import (
	"maps"
	"slices"

	"gompiexec/rankmap"
)

// Merger stands between some hosts and the Root, and joins their arrivals in a
// fence into one. It is not safe for concurrent use, nor for a job that keeps
// going, where only the Root knows which hosts will never arrive.
type Merger struct {
	Send   func(Message)       // towards the Root
	Serves func(host int) bool // whether a host's messages pass through here

	worlds []rankmap.Index
	rounds map[string][]*mergedRound
}

type mergedRound struct {
	missing map[int]int
	arrival Arrival
}

// AddWorld adds the next world.
func (m *Merger) AddWorld(layout rankmap.Layout) { m.worlds = append(m.worlds, layout.Index()) }

// Handle takes a message on its way to the Root.
func (m *Merger) Handle(message Message) {
	switch {
	case message.Waiting != nil:
		if _, opened := m.roundLacking(message.Waiting.Fence, message.Waiting.Host); opened {
			m.Send(message)
		}
	case message.Arrival != nil:
		m.merge(message.Arrival)
	default:
		m.Send(message)
	}
}

func (m *Merger) merge(a *Arrival) {
	round, opened := m.roundLacking(a.Fence, a.Hosts[0])
	round.arrival.Hosts = append(round.arrival.Hosts, a.Hosts...)
	round.arrival.Data = append(round.arrival.Data, a.Data...)
	for _, host := range a.Hosts {
		delete(round.missing, host)
	}
	if key := a.Fence.Key(); len(round.missing) == 0 {
		if m.rounds[key] = m.rounds[key][1:]; len(m.rounds[key]) == 0 {
			delete(m.rounds, key)
		}
		m.Send(Message{Arrival: &round.arrival})
	} else if opened {
		m.Send(Message{Waiting: &Waiting{a.Fence, a.Hosts[0]}})
	}
}

func (m *Merger) roundLacking(f Fence, host int) (round *mergedRound, opened bool) {
	key := f.Key()
	if i := slices.IndexFunc(m.rounds[key], func(r *mergedRound) bool { return r.missing[host] > 0 }); i >= 0 {
		return m.rounds[key][i], false
	}
	round = &mergedRound{f.membersByHost(func(world int) rankmap.Index { return m.worlds[world] }), Arrival{Fence: f}}
	maps.DeleteFunc(round.missing, func(host, _ int) bool { return !m.Serves(host) })
	if m.rounds == nil {
		m.rounds = map[string][]*mergedRound{}
	}
	m.rounds[key] = append(m.rounds[key], round)
	return round, true
}
