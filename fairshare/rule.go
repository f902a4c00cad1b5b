package fairshare

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"gompiexec/machines"
)

// This file is the rule itself. It touches no file and no clock.

// Charge is CPU seconds, as they stood at a moment.
type Charge struct {
	Seconds float64   `json:"seconds"`
	At      time.Time `json:"at"`
}

// decayed halves the charge for each half-life that has passed.
func (c Charge) decayed(now time.Time, halfLife time.Duration) float64 {
	return c.Seconds * math.Exp2(-max(0, now.Sub(c.At).Seconds())/halfLife.Seconds())
}

// Request is what a job needs.
type Request struct {
	Ranks        int           `json:"ranks"`
	SlotsPerRank int           `json:"slots_per_rank"`
	PerHost      int           `json:"per_host,omitempty"` // ranks on each host, if not 0
	Timeout      time.Duration `json:"timeout,omitempty"`
	Program      string        `json:"program"`
	PID          int           `json:"pid"`
	Queued       time.Time     `json:"queued"`
}

// Slots is how many the job holds while it runs.
func (r Request) Slots() int { return r.Ranks * r.SlotsPerRank }

// Grant is the slots that a job was given.
type Grant struct {
	Started time.Time        `json:"started"`
	Slots   map[string][]int `json:"slots"` // the numbers of each host's, by its name in lower case
}

// Job is a job that waits or runs.
type Job struct {
	Request
	User  string
	Grant *Grant // nil while it waits
	file  string
}

// State is a pool at one moment.
type State struct {
	Settings
	Hosts   machines.List // each once, with all its slots
	Tree    *Tree
	Jobs    []*Job
	Charges map[string][]Charge // of jobs that have ended, by user
	// InLine counts, by user, the jobs that wait behind the queue. Only Look fills it.
	InLine map[string]int
	// Damaged has an error for each file that cannot be read, by its owner.
	Damaged map[string][]error
}

// settle works out everyone's usage. A running job counts provisionally, or one
// user's whole queue would start before the first charge.
func (s *State) settle(now time.Time) {
	for _, user := range slices.Sorted(maps.Keys(s.Charges)) {
		node := s.Tree.User(user)
		node.Usage = 0
		for _, charge := range s.Charges[user] {
			node.Usage += charge.decayed(now, s.HalfLife)
		}
	}
	for _, job := range s.Jobs {
		node := s.Tree.User(job.User)
		if node.Usage = max(node.Usage, 1); job.Grant != nil {
			node.Usage += float64(job.Slots()) * max(job.Timeout, now.Sub(job.Grant.Started), time.Millisecond).Seconds()
		}
	}
	s.Tree.Root.settle(1)
}

// Queue returns the waiting jobs in the order that they would start now: by
// their users' priority, and then the oldest first.
func (s *State) Queue() []*Job {
	waiting := slices.DeleteFunc(slices.Clone(s.Jobs), func(job *Job) bool { return job.Grant != nil })
	priority := make(map[*Job]float64, len(waiting))
	for _, job := range waiting {
		priority[job] = s.Tree.User(job.User).Priority()
	}
	slices.SortFunc(waiting, func(a, b *Job) int { return cmp.Or(cmp.Compare(priority[b], priority[a]), olderFirst(a, b)) })
	return waiting
}

func olderFirst(a, b *Job) int {
	return cmp.Or(a.Queued.Compare(b.Queued), strings.Compare(a.file, b.file))
}

// Free counts the slots that no job holds.
func (s *State) Free() (free int) {
	taken := s.taken()
	for _, host := range s.Hosts {
		free += max(0, host.Slots-len(taken[strings.ToLower(host.Name)]))
	}
	return free
}

func (s *State) taken() map[string]map[int]bool {
	taken := map[string]map[int]bool{}
	for _, job := range s.Jobs {
		if job.Grant == nil {
			continue
		}
		for host, slots := range job.Grant.Slots {
			if taken[host] == nil {
				taken[host] = map[int]bool{}
			}
			for _, slot := range slots {
				taken[host][slot] = true
			}
		}
	}
	return taken
}

// fit takes free slots on as few hosts as hold them, or returns nil.
func fit(hosts machines.List, taken map[string]map[int]bool, r Request) map[string][]int {
	room := make([]int, len(hosts))
	for i, host := range hosts {
		room[i] = max(0, host.Slots-len(taken[strings.ToLower(host.Name)])) / r.SlotsPerRank
	}
	counts := Pack(room, r.Ranks, r.PerHost)
	if counts == nil {
		return nil
	}
	granted := map[string][]int{}
	for i, ranks := range counts {
		name := strings.ToLower(hosts[i].Name)
		for slot := 0; len(granted[name]) < ranks*r.SlotsPerRank; slot++ {
			if !taken[name][slot] {
				granted[name] = append(granted[name], slot)
			}
		}
	}
	return granted
}

// next returns the job that may start now with its slots, if any may. Smaller
// jobs do not overtake it, so a wide one cannot starve.
func (s *State) next(now time.Time) (*Job, *Grant) {
	if queue := s.Queue(); len(queue) > 0 {
		if slots := fit(s.Hosts, s.taken(), queue[0].Request); slots != nil {
			return queue[0], &Grant{now, slots}
		}
	}
	return nil, nil
}
