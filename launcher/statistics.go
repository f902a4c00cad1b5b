package launcher

import (
	"encoding/json"
	"os"
	"slices"
	"time"

	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
	"gompiexec/usage"
)

// A running job answers --stat on a socket. The caller sends one byte, which is
// 1 if it wants each rank, and gets a usage.Job in JSON.

const (
	statPrefix = "job/"
	// queryLimit is how long we wait for a host before we name it as silent.
	queryLimit = 2 * time.Second
)

type statistics struct {
	listener  *os.File
	queries   map[int]*query
	lastQuery int
	final     usage.Report
}

type query struct {
	report  usage.Report
	missing map[int]bool
	answer  func(*usage.Job)
}

func (j *job) offerStatistics() {
	// The random end keeps another user from taking the name first.
	listener, err := sockets.Listen(statPrefix + j.id + "/" + j.worlds[0].APID)
	if err != nil {
		return
	}
	j.listener = listener
	go func() {
		for {
			conn, err := sockets.Accept(listener)
			if err != nil {
				return
			}
			go j.serveStatistics(conn)
		}
	}()
}

func (j *job) serveStatistics(conn *os.File) {
	defer conn.Close()
	var detail [1]byte
	if _, err := conn.Read(detail[:]); err != nil {
		return
	}
	answers := make(chan *usage.Job, 1)
	j.post(func() { j.query(detail[0] == 1, func(report *usage.Job) { answers <- report }) })
	_ = json.NewEncoder(conn).Encode(<-answers)
}

func (j *job) stopStatistics() {
	if j.listener != nil {
		j.listener.Close()
	}
}

func (j *job) query(detail bool, answer func(*usage.Job)) {
	if j.queries == nil {
		j.queries = map[int]*query{}
	}
	j.lastQuery++
	id, q := j.lastQuery, &query{missing: map[int]bool{}, answer: answer}
	for _, h := range j.agents {
		if h.used {
			q.missing[h.agent] = true
		}
	}
	j.queries[id] = q
	j.fleet.Send(slices.DeleteFunc(j.working(), func(number int) bool { return !q.missing[number] }), &wire.Query{ID: id, Detail: detail})
	j.after(queryLimit, func() { j.endQuery(id) })
}

func (j *job) noteUsage(numbers []int, m *wire.Usage) {
	if m.ID == wire.FinalQuery {
		j.final.Merge(m.Report)
	}
	if q := j.queries[m.ID]; q != nil {
		q.report.Merge(m.Report)
		for _, number := range numbers {
			delete(q.missing, number)
		}
		if len(q.missing) == 0 {
			j.endQuery(m.ID)
		}
	}
}

func (j *job) endQuery(id int) {
	q := j.queries[id]
	if q == nil {
		return
	}
	delete(j.queries, id)
	report := j.usageOf(q.report)
	for number := range q.missing {
		report.Silent = append(report.Silent, j.agents[number].name())
	}
	slices.Sort(report.Silent)
	q.answer(report)
}

func (j *job) usageOf(report usage.Report) *usage.Job {
	report.Sort()
	first := j.worlds[0]
	return &usage.Job{
		ID: j.id, Program: first.Commands[0].Args[0], Seconds: time.Since(j.began).Seconds(), CPUsPerRank: max(1, first.CPUsPerRank),
		Report: report,
	}
}

func (j *job) wantsFinalUsage() bool { return j.ReportUsage || j.claim != nil }

func (j *job) reportUsage() {
	if !j.ReportUsage || len(j.worlds) == 0 {
		return
	}
	report := j.usageOf(j.final)
	if j.UsageFile == "" {
		j.console.Print(report.Summary())
	} else if err := os.WriteFile(j.UsageFile, report.SummaryJSON(), 0o666); err != nil {
		if cause := "cannot write the usage report: " + err.Error(); !j.record(wire.StatusFailure, cause) {
			j.console.Say(cause)
		}
	}
}
