package pmi

import (
	"maps"
	"slices"

	"gompiexec/rankmap"
)

// Root is the launcher's half of the store. It is not safe for concurrent use.
// The launcher handles Abort, Log and Spawn itself, and passes the rest here.
type Root struct {
	send      func(hosts []int, m Message)
	keepGoing bool
	worlds    []*rootWorld
	rounds    map[string][]*rootRound
	contexts  uint64
	names     nameTable
	fetches   map[fetch]int // that are unanswered, and the host that is to
	lost      map[int]bool  // hosts
}

type fetch struct {
	from Proc
	id   int
}

type rootWorld struct {
	index rankmap.Index
	hosts []int // nil once it is retired
	left  []int // the ranks that have ended
}

type rootRound struct {
	fence   Fence
	hosts   []int       // those with members
	missing map[int]int // the live members of each host that has not arrived
	data    []Contribution
}

// NewRoot returns a Root with no worlds. With keepGoing, fences go on without
// the ranks that have left.
func NewRoot(send func(hosts []int, m Message), keepGoing bool) *Root {
	r := &Root{send: send, keepGoing: keepGoing, rounds: map[string][]*rootRound{}, fetches: map[fetch]int{}, lost: map[int]bool{}}
	r.names.reply = r.Reply
	return r
}

// AddWorld adds the next world.
func (r *Root) AddWorld(layout rankmap.Layout) {
	r.worlds = append(r.worlds, &rootWorld{index: layout.Index(), hosts: layout.Hosts()})
}

// Handle takes a message from a host. If it shows ranks waiting in a fence for
// one that has left, Handle returns that deserter.
func (r *Root) Handle(m Message) (deserter *Proc) {
	switch {
	case m.Waiting != nil:
		_, deserter = r.roundLacking(m.Waiting.Fence, m.Waiting.Host)
	case m.Arrival != nil:
		var round *rootRound
		round, deserter = r.roundLacking(m.Arrival.Fence, m.Arrival.Hosts[0])
		round.data = append(round.data, m.Arrival.Data...)
		for _, host := range m.Arrival.Hosts {
			delete(round.missing, host)
		}
		r.releaseComplete(round.fence.Key())
	case m.Call != nil && m.Call.Fetch != nil:
		r.fetch(m.Call)
	case m.Call != nil:
		r.names.handle(m.Call)
	case m.Reply != nil:
		delete(r.fetches, fetch{m.Reply.To, m.Reply.ID})
		r.Reply(m.Reply)
	case m.Event != nil:
		r.broadcast(m.Event)
	}
	return deserter
}

func (r *Root) fetch(call *Call) {
	host := r.hostOf(*call.Fetch)
	if r.lost[host] || r.worlds[call.Fetch.World].hosts == nil {
		r.Reply(&Reply{ID: call.ID, To: call.From, Failed: true})
		return
	}
	r.fetches[fetch{call.From, call.ID}] = host
	r.send([]int{host}, Message{Call: call})
}

// LoseHost fails what a host was to answer, now and later. Its ranks still have to Leave.
func (r *Root) LoseHost(host int) {
	r.lost[host] = true
	for f, owner := range r.fetches {
		if owner == host {
			delete(r.fetches, f)
			r.Reply(&Reply{ID: f.id, To: f.from, Failed: true})
		}
	}
}

// Retire forgets the hosts of a world whose ranks have all left, and the fences that only
// such worlds were in.
func (r *Root) Retire(world int) {
	r.worlds[world].hosts = nil
	maps.DeleteFunc(r.rounds, func(_ string, rounds []*rootRound) bool {
		return !slices.ContainsFunc(rounds[0].fence.Members, func(span Span) bool { return r.worlds[span.World].hosts != nil })
	})
}

// Reply sends a reply to the host of the rank that called.
func (r *Root) Reply(m *Reply) { r.send([]int{r.hostOf(m.To)}, Message{Reply: m}) }

// Leave records that a rank has ended. It reports whether others wait for it
// in a fence.
func (r *Root) Leave(p Proc) (deserted bool) {
	r.worlds[p.World].left = append(r.worlds[p.World].left, p.Rank)
	r.names.waiting = slices.DeleteFunc(r.names.waiting, func(call *Call) bool { return call.From == p })
	for key, rounds := range r.rounds {
		for _, round := range rounds {
			if round.fence.has(p) {
				deserted = true
				r.excuse(round, p)
			}
		}
		r.releaseComplete(key)
	}
	return deserted
}

// Fencing reports whether any rank waits in a fence.
func (r *Root) Fencing() bool { return len(r.rounds) > 0 }

// Awaits reports whether a rank is a member of a fence that some rank waits in.
func (r *Root) Awaits(p Proc) bool {
	for _, rounds := range r.rounds {
		if rounds[0].fence.has(p) {
			return true
		}
	}
	return false
}

func (r *Root) hostOf(p Proc) int { return r.worlds[p.World].index.At(p.Rank).Host }

// roundLacking returns the earliest round that the host has not arrived in,
// opening one if need be.
func (r *Root) roundLacking(f Fence, host int) (round *rootRound, deserter *Proc) {
	key := f.Key()
	for _, open := range r.rounds[key] {
		if open.missing[host] > 0 {
			return open, nil
		}
	}
	round = &rootRound{fence: f, missing: f.MembersByHost(func(world int) rankmap.Index { return r.worlds[world].index })}
	round.hosts = slices.Sorted(maps.Keys(round.missing))
	for _, id := range f.worlds() {
		for _, rank := range slices.Backward(r.worlds[id].left) {
			if p := (Proc{id, rank}); f.has(p) {
				deserter = &p
				r.excuse(round, p)
			}
		}
	}
	r.rounds[key] = append(r.rounds[key], round)
	return round, deserter
}

func (r *Root) excuse(round *rootRound, p Proc) {
	if host := r.hostOf(p); r.keepGoing {
		if round.missing[host]--; round.missing[host] <= 0 {
			delete(round.missing, host)
		}
	}
}

func (r *Root) releaseComplete(key string) {
	rounds := r.rounds[key]
	for ; len(rounds) > 0 && len(rounds[0].missing) == 0; rounds = rounds[1:] {
		r.contexts++
		r.send(rounds[0].hosts, Message{Release: &Release{Fence: rounds[0].fence, Data: rounds[0].data, Context: r.contexts}})
	}
	if r.rounds[key] = rounds; len(rounds) == 0 {
		delete(r.rounds, key)
	}
}

func (r *Root) broadcast(m *Event) {
	var hosts []int
	for _, w := range r.worlds {
		hosts = append(hosts, w.hosts...)
	}
	slices.Sort(hosts)
	if hosts = slices.Compact(hosts); m.OnlyHost {
		hosts = []int{r.hostOf(m.Source)}
	}
	r.send(hosts, Message{Event: m})
}
