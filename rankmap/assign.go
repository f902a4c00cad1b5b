package rankmap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gompiexec/topology"
)

// Request is a job to assign to hosts. Hosts are known by number.
type Request struct {
	Lists    []List
	Commands []Command
	// Hardware is by host. It is needed if a policy AssignsByHardware, and heeded if one WantsRoom.
	Hardware []*topology.Topology
}

// List is hosts in the order that ranks fill them.
type List struct {
	Entries []Entry
	// Implied marks this host standing in for a list that was not given. Its
	// slots set no limit.
	Implied bool
}

// Entry is one mention of a host in a list.
type Entry struct {
	Host     int
	Slots    int
	Counted  bool // the user wrote Slots
	MaxSlots int  // 0 means no limit
	// BusyThreads is how many of the host's hardware threads are seats of other worlds' ranks.
	BusyThreads int
}

// Command is one program of the job.
type Command struct {
	Policy *Policy // commands that are alike share one
	Ranks  int     // 0 means the slots that are left over
	List   int
	Soft   []Triplet // if any, the sizes that will do, of which the largest that fits is taken
}

// Triplet is the numbers from First to Last, in steps. The step is positive.
type Triplet struct{ First, Last, Step int }

// Assignment is the result of Assign.
type Assignment struct {
	Layout   Layout
	Slots    int // of all lists
	Warnings []string
}

// Assign puts ranks onto hosts. The ranks of a command are contiguous, and a
// command goes on where the last one with the same list stopped.
func Assign(r Request) (Assignment, error) {
	var result Assignment
	sizes := make([]int, len(r.Commands))
	users := make([][]int, len(r.Lists))
	for app, command := range r.Commands {
		users[command.List] = append(users[command.List], app)
	}

	dealt := make([]Layout, len(r.Lists))
	total := 0
	for i, list := range r.Lists {
		if users[i] == nil {
			continue
		}
		hosts, err := r.newHostList(list, users[i])
		if err != nil {
			return result, err
		}
		for apps := users[i]; len(apps) > 0; {
			// Commands with one policy are dealt as one.
			policy := r.Commands[apps[0]].Policy
			end := cmp.Or(slices.IndexFunc(apps, func(app int) bool { return r.Commands[app].Policy != policy })+1, len(apps)+1) - 1
			d, err := r.newDealer(hosts, policy)
			if err != nil {
				return result, err
			}
			if len(apps) == len(users[i]) {
				result.Slots += d.defaultSize()
			}
			ranks, err := r.settleSizes(sizes, apps[:end], d.defaultSize()-r.slotsFor(apps[end:], policy))
			if err != nil {
				return result, err
			}
			total += ranks
			if total > MaxRanks {
				return result, fmt.Errorf("%d ranks are more than the limit of %d", total, MaxRanks)
			}
			layout, warning, err := d.dealAndCheck(ranks)
			if err != nil {
				return result, err
			}
			if warning != "" && !slices.Contains(result.Warnings, warning) {
				result.Warnings = append(result.Warnings, warning)
			}
			dealt[i], apps = append(dealt[i], layout...), apps[end:]
		}
	}

	for app, command := range r.Commands {
		var runs Layout
		runs, dealt[command.List] = dealt[command.List].cut(sizes[app])
		for _, run := range r.renumberAcrossHosts(command.Policy, runs) {
			run.App = app
			result.Layout = result.Layout.Append(run)
		}
	}
	for _, count := range result.Layout.Counts() {
		if count > MaxRanksPerHost {
			return result, fmt.Errorf("%d ranks on one host are more than the limit of %d", count, MaxRanksPerHost)
		}
	}
	return result, nil
}

// slotsFor is how many slots a command with the policy has to leave for later ones.
func (r *Request) slotsFor(later []int, p *Policy) (slots int) {
	for _, app := range later {
		if !p.hasOwnCount() {
			slots += r.Commands[app].Ranks
		}
	}
	return slots
}

// settleSizes gives each of the commands that has no fixed size the slots left
// over, at least one, and returns the sum of their sizes.
func (r *Request) settleSizes(sizes, apps []int, slots int) (sum int, err error) {
	for _, app := range apps {
		if command := r.Commands[app]; command.Soft == nil {
			sizes[app] = command.Ranks
			sum += command.Ranks
		}
	}
	for _, app := range apps {
		if sizes[app] > 0 {
			continue
		}
		command, free := r.Commands[app], max(1, slots-sum)
		if command.Soft == nil {
			sizes[app] = free
		}
		most := min(free, cmp.Or(command.Ranks, free))
		for _, t := range command.Soft {
			if t.First <= most {
				sizes[app] = max(sizes[app], t.First+(min(t.Last, most)-t.First)/t.Step*t.Step)
			}
		}
		if sizes[app] == 0 {
			return 0, fmt.Errorf("-soft allows no size from 1 to %d, which is all that fits\nhint: allow a smaller size, or add hosts", most)
		}
		sum += sizes[app]
	}
	return sum, nil
}

// renumberAcrossHosts applies the part of the ranking that moves rank numbers
// between hosts. Each host keeps its count.
func (r *Request) renumberAcrossHosts(p *Policy, runs Layout) Layout {
	ranking := p.Ranking
	if !ranking.BySlot && !ranking.ByHost && !ranking.Span {
		return runs
	}
	// turns[i] is how many ranks the i-th host takes in each round.
	hosts, counts := runs.Hosts(), runs.Counts()
	turns := make([][]int, len(hosts))
	for i, host := range hosts {
		switch {
		case ranking.BySlot:
			turns[i] = []int{counts[host]}
		case ranking.Span:
			turns[i] = rankingRounds(p, r.Hardware[host], counts[host])
		default:
			turns[i] = ones(counts[host])
		}
	}
	var renumbered Layout
	for len(hosts) > 0 {
		kept := 0
		for i, host := range hosts {
			renumbered = renumbered.Append(Run{Host: host, Count: turns[i][0]})
			if len(turns[i]) > 1 {
				hosts[kept], turns[kept] = host, turns[i][1:]
				kept++
			}
		}
		hosts = hosts[:kept]
	}
	return renumbered
}

var errNoHosts = errors.New("no host has a slot for this job")
