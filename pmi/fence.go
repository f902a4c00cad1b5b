package pmi

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"gompiexec/rankmap"
)

// Fence names a collective by its members. Rounds of one fence end in order.
type Fence struct {
	Members []Span // sorted, with no two touching
	Tag     string
}

// Span is consecutive ranks of a world.
type Span struct{ World, First, Count int }

// newFence takes members in any order and spelling: ranks list them differently.
func newFence(tag string, members []Span) Fence {
	slices.SortFunc(members, func(a, b Span) int { return cmp.Or(a.World-b.World, a.First-b.First) })
	f := Fence{Tag: tag}
	for _, span := range members {
		if n := len(f.Members); n > 0 {
			if last := &f.Members[n-1]; last.World == span.World && span.First <= last.First+last.Count {
				last.Count = max(last.Count, span.First+span.Count-last.First)
				continue
			}
		}
		f.Members = append(f.Members, span)
	}
	return f
}

// Key is equal for the rounds of one fence.
func (f Fence) Key() string {
	key := binary.AppendUvarint(nil, uint64(len(f.Members)))
	for _, span := range f.Members {
		for _, n := range []int{span.World, span.First, span.Count} {
			key = binary.AppendUvarint(key, uint64(n))
		}
	}
	return string(key) + f.Tag
}

func (f Fence) worlds() (ids []int) {
	for _, span := range f.Members {
		ids = append(ids, span.World)
	}
	return slices.Compact(ids)
}

func (f Fence) has(p Proc) bool {
	i := sort.Search(len(f.Members), func(i int) bool {
		span := f.Members[i]
		return span.World > p.World || span.World == p.World && span.First+span.Count > p.Rank
	})
	return i < len(f.Members) && f.Members[i].World == p.World && f.Members[i].First <= p.Rank
}

// MembersByHost counts the members on each host.
func (f Fence) MembersByHost(index func(world int) rankmap.Index) map[int]int {
	members := map[int]int{}
	for _, span := range f.Members {
		for run := range index(span.World).Runs(span.First, span.Count) {
			members[run.Host] += run.Count
		}
	}
	return members
}

// round is one round of a fence on one host.
type round struct {
	fence   Fence
	missing map[*Client]bool // the local members that have yet to come
	members []*Client
	collect bool // bring the members' PMIx data

	released chan struct{}
	context  uint64
}

// enter joins the client to the earliest round of the fence that lacks it.
func (c *Client) enter(f Fence, collect bool) *round {
	h := c.host
	h.mu.Lock()
	defer h.mu.Unlock()
	key := f.Key()
	i := slices.IndexFunc(h.rounds[key], func(r *round) bool { return r.missing[c] })
	opens := i < 0
	if opens {
		i = len(h.rounds[key])
		h.rounds[key] = append(h.rounds[key], h.newRound(f, c))
	}
	r := h.rounds[key][i]
	r.collect = r.collect || collect
	c.fences++
	if h.arrive(r, c); opens && len(r.missing) > 0 {
		h.config.Send(Message{Waiting: &Waiting{f, h.config.Number}})
	}
	return r
}

func (h *Host) newRound(f Fence, opener *Client) *round {
	r := &round{fence: f, missing: map[*Client]bool{opener: true}, released: make(chan struct{})}
	for _, id := range f.worlds() {
		for _, c := range h.worlds[id].clients {
			if !f.has(c.proc) {
				continue
			}
			r.members = append(r.members, c)
			if !c.left && !c.disconnected || !h.config.KeepGoing {
				r.missing[c] = true
			}
		}
	}
	return r
}

// excuse lets the fences of a job that keeps going do without a rank. The caller holds h.mu.
func (h *Host) excuse(c *Client) {
	for _, rounds := range h.rounds {
		for _, r := range rounds {
			if r.missing[c] && h.config.KeepGoing {
				h.arrive(r, c)
			}
		}
	}
}

func (h *Host) arrive(r *round, c *Client) {
	if delete(r.missing, c); len(r.missing) > 0 {
		return
	}
	arrival := &Arrival{Fence: r.fence, Hosts: []int{h.config.Number}}
	for _, member := range r.members {
		brought := Contribution{Proc: member.proc}
		for key := range member.unsent {
			brought.Pairs = append(brought.Pairs, Pair{key, member.world.keys[key]})
		}
		if member.unsent = nil; r.collect {
			brought.Blob = member.remoteBlob
		}
		if brought.Pairs != nil || brought.Blob != nil {
			arrival.Data = append(arrival.Data, brought)
		}
	}
	h.config.Send(Message{Arrival: arrival})
}

func (h *Host) release(m *Release) {
	for _, brought := range m.Data {
		w := h.worlds[brought.Proc.World]
		if w.keys == nil { // it is retired
			continue
		}
		for _, pair := range brought.Pairs {
			w.keys[pair.Key] = pair.Value
		}
		if brought.Blob != nil {
			w.blobs[brought.Proc.Rank] = brought.Blob
		}
	}
	key := m.Fence.Key()
	if len(h.rounds[key]) == 0 {
		return
	}
	r := h.rounds[key][0]
	if h.rounds[key] = h.rounds[key][1:]; len(h.rounds[key]) == 0 {
		delete(h.rounds, key)
	}
	for _, member := range r.members {
		member.fences = max(0, member.fences-1)
	}
	r.context = m.Context
	close(r.released)
}
