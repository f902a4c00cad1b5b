package check

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"gompiexec/machines"
)

// Verdict is how a finding bears on a launch.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning" // it may crawl, or fail with some libraries
	Failure Verdict = "failure" // it would fail, hang or be wrong
)

// Finding is one line of the report.
type Finding struct {
	Subject string   `json:"subject"`
	Verdict Verdict  `json:"verdict"`
	Hosts   []string `json:"hosts,omitempty"`
	Text    string   `json:"text"`
	Fix     string   `json:"fix,omitempty"`
}

// Report is the findings, by subject.
type Report struct {
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`

	index map[[3]string]int
}

// NewReport returns one with no failure yet.
func NewReport() *Report { return &Report{OK: true, index: map[[3]string]int{}} }

// Add takes a cause, which may end with a line of "hint: ". Hosts with one cause make one finding.
func (r *Report) Add(subject string, verdict Verdict, cause string, hosts ...string) {
	key := [3]string{subject, string(verdict), cause}
	i, known := r.index[key]
	if !known {
		text, fix, _ := strings.Cut(cause, "\nhint: ")
		i, r.index[key] = len(r.Findings), len(r.Findings)
		r.Findings = append(r.Findings, Finding{Subject: subject, Verdict: verdict, Text: text, Fix: strings.ReplaceAll(fix, "\nhint: ", "; ")})
	}
	f := &r.Findings[i]
	if len(hosts) != 1 || len(f.Hosts) == 0 || f.Hosts[len(f.Hosts)-1] != hosts[0] {
		f.Hosts = append(f.Hosts, hosts...)
	}
	r.OK = r.OK && verdict != Failure
}

// Pass says what is right, unless something has been found on the subject.
func (r *Report) Pass(subject, text string) {
	if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Subject == subject }) {
		r.Add(subject, OK, text)
	}
}

func (r *Report) String() string {
	var text strings.Builder
	for _, f := range r.Findings {
		line := strings.ReplaceAll(f.Text, "\n", " ")
		if f.Hosts != nil {
			line = machines.Fold(f.Hosts) + ": " + line
		}
		fmt.Fprintf(&text, "%-7s  %-9s  %s\n", map[Verdict]string{OK: "ok", Warning: "warning", Failure: "FAILURE"}[f.Verdict], f.Subject, line)
		if f.Fix != "" {
			fmt.Fprintf(&text, "%20sfix: %s\n", "", f.Fix)
		}
	}
	return strings.Map(func(r rune) rune {
		if r != '\n' && unicode.IsControl(r) {
			return '?'
		}
		return r
	}, text.String())
}
