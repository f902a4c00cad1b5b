package pmi

import (
	"slices"

	"gompiexec/pmi/bfrops"
	"gompiexec/topology"
)

// In a fault-tolerant job, the survivors hear of each rank that dies. Open MPI wants a PMIx event.
// MPICH wants a signal, and then gets the list under a key.

const (
	deadKey   = "PMI_dead_processes"
	codeDeath = -200 // PMIX_ERR_PROC_TERM_WO_SYNC
)

// bury takes ranks that have died. The caller holds h.mu.
func (h *Host) bury(dead []Proc) {
	h.dead = append(h.dead, dead...)
	for _, w := range h.withRanks {
		isBereaved := slices.ContainsFunc(dead, func(p Proc) bool { return p.World == w.ID })
		for _, c := range w.clients {
			for _, s := range c.sessions {
				s.tellOfDead()
			}
			if isBereaved && c.program != 0 && !c.left && !c.disconnected {
				go h.config.Programs.TellOfDead(c.program)
			}
		}
	}
}

// tellOfDead sends the events that a session lacks, if it watches for them. The caller holds host.mu.
func (s *pmixSession) tellOfDead() {
	h := s.host
	if s.toldOf == len(h.dead) || !s.watched[codeDeath] {
		return
	}
	var events []bfrops.Buffer
	for _, p := range h.dead[s.toldOf:] {
		victim := bfrops.Proc{Namespace: h.worlds[p.World].Name, Rank: uint32(p.Rank)}
		events = append(events, eventBody(codeDeath, victim, bfrops.Buffer{}.Infos(bfrops.ProcInfo("pmix.evproc", victim))))
	}
	s.toldOf = len(h.dead)
	go func() {
		for _, body := range events {
			s.send(eventTag, body)
		}
	}()
}

// deadList is like "1,4-7".
func (h *Host) deadList(w *world) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var ranks []int
	for _, p := range h.dead {
		if p.World == w.ID {
			ranks = append(ranks, p.Rank)
		}
	}
	slices.Sort(ranks)
	return topology.FormatList(ranks)
}
