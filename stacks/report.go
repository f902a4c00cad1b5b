// Package stacks turns the registers and memory of threads into call stacks, merges those
// of many ranks, and draws them as one tree. It needs no debugger, and stops no thread
// itself: its caller brings each Snapshot.
package stacks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Frame is one call. What the program's files do not tell is left empty.
type Frame struct {
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Inlined  bool   `json:"inlined,omitempty"`
	Module   string `json:"module,omitempty"`
	// Address is that of an unknown function's code, as addr2line takes it.
	Address uint64 `json:"address,omitempty"`
	Problem string `json:"problem,omitempty"` // with the module
}

// Stack is the calls of one thread.
type Stack struct {
	// Title names the thread where all are shown, or what a rank died of.
	Title   string  `json:"title,omitempty"`
	Frames  []Frame `json:"frames"`            // the outermost first
	Problem string  `json:"problem,omitempty"` // why some or all are missing
}

// Member is a thread of a rank.
type Member struct {
	Step   int    `json:"step"`
	Rank   int    `json:"rank"`
	Host   string `json:"host"`
	PID    int    `json:"pid"`
	TID    int    `json:"tid"`
	Motion Motion `json:"motion,omitempty"`
}

// Motion is what several samples of a rank have shown. It is empty after only one.
type Motion string

// The motions.
const (
	Still  Motion = "still"
	Moving Motion = "moving"
)

// Group is the threads that have one stack.
type Group struct {
	Stack
	Members []Member `json:"ranks"`
}

// Report is the stacks of some ranks.
type Report struct {
	Groups []Group `json:"groups"`

	byKey map[string]int
}

// Add takes time for the stack's frames and for the members, however large the report is.
func (r *Report) Add(stack Stack, members ...Member) {
	if r.byKey == nil {
		r.byKey = map[string]int{}
		for i, g := range r.Groups {
			r.byKey[g.key()] = i
		}
	}
	key := stack.key()
	i, known := r.byKey[key]
	if !known {
		i, r.byKey[key] = len(r.Groups), len(r.Groups)
		r.Groups = append(r.Groups, Group{Stack: stack})
	}
	r.Groups[i].Members = append(r.Groups[i].Members, members...)
}

// Merge adds the report of other ranks.
func (r *Report) Merge(other Report) {
	for _, g := range other.Groups {
		r.Add(g.Stack, g.Members...)
	}
}

// Keep leaves only the members that pass a test.
func (r *Report) Keep(test func(Member) bool) {
	all := *r
	*r = Report{}
	for _, g := range all.Groups {
		if members := slices.DeleteFunc(g.Members, func(m Member) bool { return !test(m) }); len(members) > 0 {
			r.Add(g.Stack, members...)
		}
	}
}

// Sort puts each group's members in order, and the groups by their first.
func (r *Report) Sort() {
	for _, g := range r.Groups {
		slices.SortFunc(g.Members, compareMembers)
	}
	slices.SortFunc(r.Groups, func(a, b Group) int { return compareMembers(a.Members[0], b.Members[0]) })
	r.byKey = nil
}

func compareMembers(a, b Member) int { return cmp.Or(a.Step-b.Step, a.Rank-b.Rank, a.TID-b.TID) }

func (s Stack) key() string {
	var key strings.Builder
	fmt.Fprintf(&key, "%q %q", s.Title, s.Problem)
	for _, f := range s.Frames {
		fmt.Fprintf(&key, "\x00%v", f)
	}
	return key.String()
}
