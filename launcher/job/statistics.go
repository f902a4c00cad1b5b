package job

import (
	"maps"
	"slices"
	"time"

	"gompiexec/launcher/wire"
	"gompiexec/stacks"
	"gompiexec/usage"
)

// QueryLimit is how long we wait for a host before we name it as silent.
func QueryLimit(q wire.Query) time.Duration {
	if q.Stacks == nil {
		return 2 * time.Second
	}
	return q.Stacks.Patience + time.Duration(q.Stacks.Samples)*stacks.SampleGap + time.Second
}

// These stand for a caller, where we ask for ourselves.
const (
	thePool      = 0
	theTimeout   = -1
	theInitWatch = -2
)

type statistics struct {
	queries   map[int]*query
	lastQuery int
	final     usage.Report
}

type query struct {
	caller  int
	report  usage.Report
	awaited map[wire.HostID]bool
	silent  []string
}

func (j *Job) query(m wire.Query, caller int) {
	s := &j.statistics
	if s.queries == nil {
		s.queries = map[int]*query{}
	}
	q := &query{caller: caller, awaited: map[wire.HostID]bool{}}
	for _, h := range j.hosts.byID {
		if h.used && h.phase == working {
			q.awaited[h.ID] = true
		} else if h.used {
			q.silent = append(q.silent, h.Label())
		}
	}
	s.lastQuery++
	s.queries[s.lastQuery] = q
	if len(q.awaited) == 0 {
		j.endQuery(s.lastQuery)
		return
	}
	m.ID = s.lastQuery
	j.send(slices.Sorted(maps.Keys(q.awaited)), &m)
	j.after(QueryLimit(m), queryTimer, s.lastQuery)
}

func (j *Job) noteUsage(ids []wire.HostID, m *wire.Usage) {
	if m.ID == wire.FinalQuery {
		j.statistics.final.Merge(m.Report)
	}
	q := j.statistics.queries[m.ID]
	if q == nil {
		return
	}
	q.report.Merge(m.Report)
	for _, id := range ids {
		delete(q.awaited, id)
	}
	if len(q.awaited) == 0 {
		j.endQuery(m.ID)
	}
}

func (j *Job) stopQuerying(h *host) {
	for id, q := range j.statistics.queries {
		if q.awaited[h.ID] {
			q.silent = append(q.silent, h.Label())
			j.noteUsage([]wire.HostID{h.ID}, &wire.Usage{ID: id})
		}
	}
}

func (j *Job) endQuery(id int) {
	q := j.statistics.queries[id]
	if q == nil {
		return
	}
	delete(j.statistics.queries, id)
	if q.caller == thePool {
		if j.phase < releasing {
			j.emit(Charge{j.attempts.earlierCPU + q.report.CPUSeconds()})
		}
		return
	}
	if q.caller == theInitWatch {
		j.sawInit(q.report.Stacks)
		return
	}
	report := j.usageOf(q.report)
	for id := range q.awaited {
		q.silent = append(q.silent, j.hosts.byID[id].Label())
	}
	report.Silent = slices.Sorted(slices.Values(q.silent))
	if q.caller == theTimeout {
		j.showHang(report)
		j.endForTimeout()
		return
	}
	j.emit(Answer{q.caller, report})
}

func (j *Job) usageOf(report usage.Report) *usage.Job {
	report.Sort()
	job := &usage.Job{Report: report, CPUsPerRank: 1}
	if len(j.worlds) > 0 {
		job.Program, job.CPUsPerRank = j.worlds[0].Commands[0].Args[0], j.worlds[0].Commands[0].CPUsPerRank
	}
	return job
}

func (j *Job) finalUsage() *usage.Job {
	if !j.ReportUsage && !j.Measures || len(j.worlds) == 0 {
		return nil
	}
	return j.usageOf(j.statistics.final)
}

// scheduleCharge has the pool told of the job's CPU time now and then, at gaps that grow
// with its age, so that a kill loses about a twentieth of it.
func (j *Job) scheduleCharge(age time.Duration) {
	const shortest, longest = 100 * time.Millisecond, time.Minute
	gap := min(max(age/20, shortest), longest)
	j.after(gap, chargeTimer, int((age + gap).Milliseconds()))
}

func (j *Job) charge(milliseconds int) {
	if j.phase == running {
		j.query(wire.Query{}, thePool)
		j.scheduleCharge(time.Duration(milliseconds) * time.Millisecond)
	}
}
