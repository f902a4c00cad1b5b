package launcher

import (
	"maps"
	"slices"

	"gompiexec/launcher/plan"
	"gompiexec/launcher/sweep"
	"gompiexec/machines"
)

// spareRequest is a restarting job's wish for room on another host. It goes before all waiting jobs.
type spareRequest struct {
	job    *sweptJob
	lost   machines.Host
	answer chan *plan.Surroundings // nil if there will be no room
}

// askForSpare is called beside the job's loop, and adds the spare to what the job has.
func (s *sweeper) askForSpare(j *sweptJob, lost machines.Host) (spare machines.Host, found bool) {
	r := spareRequest{j, lost, make(chan *plan.Surroundings, 1)}
	s.spareAsked <- r
	granted, has := <-r.answer, j.loop.swept
	if granted == nil {
		return spare, false
	}
	has.Shares = append(has.Shares, granted.Shares...)
	maps.Copy(has.Parts, granted.Parts)
	return granted.Machines[0], true
}

// giveSpares refuses a request once no job is left whose end would make room.
func (s *sweeper) giveSpares() {
	isStuck := len(s.sparesWanted) >= len(s.running)
	s.sparesWanted = slices.DeleteFunc(s.sparesWanted, func(r spareRequest) bool {
		j := r.job
		i := slices.IndexFunc(j.parts, func(p sweep.Part) bool { return s.hosts[p.Host].Key() == r.lost.Key() })
		if i < 0 || !s.running[j] || s.status != 0 {
			r.answer <- nil
			return true
		}
		need := j.need
		need.Ranks, need.PerHost = j.parts[i].Ranks, j.parts[i].Ranks
		parts := s.room.TakeBeside(j.parts, need)
		if parts != nil {
			s.lose(r.lost)
			j.parts = append(j.parts, parts...)
			r.answer <- s.grant(parts)
		} else if isStuck {
			r.answer <- nil
		}
		return parts != nil || isStuck
	})
}
