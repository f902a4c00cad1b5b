package job

import (
	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// survivors is the state of a fault-tolerant job, where a death is no failure unless nobody ends well.
type survivors struct {
	told, untold []pmi.Proc // of the dead
	deathStatus  int        // of the first death
	endedWell    bool
}

// tolerates reports whether the policy takes a failure for a death, and if so records it.
func (j *Job) tolerates(status int) bool {
	if j.policy == tellSurvivors && j.survivors.deathStatus <= wire.StatusFailure { // which may only stand for one to come
		j.survivors.deathStatus = status
	}
	return j.policy == tellSurvivors
}

// isDeath tells one from a rank's own verdict, which comes before MPI_Init or after MPI_Finalize.
func isDeath(exit wire.Exit) bool {
	return exit.Status.Signaled() || exitStatus(exit.Status) > wire.StatusSignal || exit.Stage == pmi.Running || exit.Stage == pmi.InFence
}

// bereave takes a rank that will answer its peers no more.
func (j *Job) bereave(p pmi.Proc) {
	if j.policy == tellSurvivors {
		j.survivors.untold = append(j.survivors.untold, p)
	}
}

// tellSurvivors sends one message for all the deaths of one Step.
func (j *Job) tellSurvivors() {
	if s := &j.survivors; s.untold != nil {
		j.tell(&wire.PMI{Dead: s.untold})
		s.told, s.untold = append(s.told, s.untold...), nil
	}
}

// judgeSurvival is for when all ranks have ended.
func (j *Job) judgeSurvival() {
	if s := &j.survivors; s.deathStatus != 0 && !s.endedWell {
		j.verdict.record(s.deathStatus, "")
	}
}
