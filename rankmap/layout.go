package rankmap

import (
	"iter"
	"sort"
)

// Layout says which host and command each rank has, as runs in rank order.
type Layout []Run

// Run is consecutive ranks of one command on one host.
type Run struct {
	Host, App, Count int
}

// Rank is one rank's place in a Layout.
type Rank struct {
	Rank, Host, App int
	Local           int // its index among the ranks of its host
}

// Append adds a run, joining it to the last if it can.
func (l Layout) Append(run Run) Layout {
	if run.Count == 0 {
		return l
	}
	if last := len(l) - 1; last >= 0 && l[last].Host == run.Host && l[last].App == run.App {
		l[last].Count += run.Count
		return l
	}
	return append(l, run)
}

// Size counts the ranks.
func (l Layout) Size() int {
	size := 0
	for _, run := range l {
		size += run.Count
	}
	return size
}

// Counts returns the number of ranks on each host, up to the last host in use.
func (l Layout) Counts() []int { return l.tally(func(run Run) int { return run.Host }) }

// AppSizes returns the number of ranks of each command.
func (l Layout) AppSizes() []int { return l.tally(func(run Run) int { return run.App }) }

func (l Layout) tally(index func(Run) int) []int {
	var counts []int
	for _, run := range l {
		for len(counts) <= index(run) {
			counts = append(counts, 0)
		}
		counts[index(run)] += run.Count
	}
	return counts
}

// Hosts returns the hosts in use, in the order that ranks reach them.
func (l Layout) Hosts() []int {
	var hosts []int
	counts := l.Counts()
	for _, run := range l {
		if counts[run.Host] > 0 {
			hosts = append(hosts, run.Host)
			counts[run.Host] = 0
		}
	}
	return hosts
}

// Renumber returns the layout with each host h replaced by number[h].
func (l Layout) Renumber(number []int) Layout {
	renumbered := make(Layout, 0, len(l))
	for _, run := range l {
		run.Host = number[run.Host]
		renumbered = renumbered.Append(run)
	}
	return renumbered
}

// Ranks yields every rank in order.
func (l Layout) Ranks() iter.Seq[Rank] {
	return func(yield func(Rank) bool) {
		rank, local := 0, make([]int, len(l.Counts()))
		for _, run := range l {
			for range run.Count {
				if !yield(Rank{Rank: rank, Host: run.Host, App: run.App, Local: local[run.Host]}) {
					return
				}
				rank++
				local[run.Host]++
			}
		}
	}
}

// On returns the ranks of one host.
func (l Layout) On(host int) []Rank {
	var ranks []Rank
	first := 0
	for _, run := range l {
		for i := 0; run.Host == host && i < run.Count; i++ {
			ranks = append(ranks, Rank{Rank: first + i, Host: host, App: run.App, Local: len(ranks)})
		}
		first += run.Count
	}
	return ranks
}

// Index finds ranks in a layout, in memory that grows with its runs alone.
type Index struct {
	starts []Rank // the first rank of each run
	size   int
}

// Index returns an index of the layout.
func (l Layout) Index() Index {
	index, local := Index{starts: make([]Rank, len(l))}, make([]int, len(l.Counts()))
	for i, run := range l {
		index.starts[i] = Rank{Rank: index.size, Host: run.Host, App: run.App, Local: local[run.Host]}
		index.size += run.Count
		local[run.Host] += run.Count
	}
	return index
}

// Size counts the ranks.
func (x Index) Size() int { return x.size }

// At returns a rank, which must exist.
func (x Index) At(rank int) Rank {
	found := x.starts[x.run(rank)]
	found.Local += rank - found.Rank
	found.Rank = rank
	return found
}

func (x Index) run(rank int) int {
	return sort.Search(len(x.starts), func(i int) bool { return x.starts[i].Rank > rank }) - 1
}

// Runs yields the runs, cut to so many ranks from the first.
func (x Index) Runs(first, count int) iter.Seq[Run] {
	return func(yield func(Run) bool) {
		for i, end := x.run(first), first+count; first < end; i++ {
			next := end
			if i+1 < len(x.starts) {
				next = min(end, x.starts[i+1].Rank)
			}
			if !yield(Run{Host: x.starts[i].Host, App: x.starts[i].App, Count: next - first}) {
				return
			}
			first = next
		}
	}
}

// cut splits the layout after n ranks. The tail shares l's memory.
func (l Layout) cut(n int) (head, tail Layout) {
	for n > 0 {
		run := l[0]
		run.Count = min(run.Count, n)
		head = append(head, run)
		n -= run.Count
		if l[0].Count -= run.Count; l[0].Count == 0 {
			l = l[1:]
		}
	}
	return head, l
}
