package pmi

import (
	"fmt"
	"slices"

	"gompiexec/rankmap"
)

// maxMapping is the longest PMI_process_mapping that MPICH 4.0 survives.
const maxMapping = 672

// processMapping writes (vector,(first node,nodes,ranks each),...). Clients
// repeat a list that is too short, so one period of the layout is enough. If
// even that is too long the result is empty, and clients compare host names.
func processMapping(layout rankmap.Layout) string {
	// Clients expect nodes to be numbered as the ranks reach them.
	numbers := make([]int, len(layout.Counts()))
	for number, host := range layout.Hosts() {
		numbers[host] = number
	}
	var runs rankmap.Layout
	for _, run := range layout {
		runs = runs.Append(rankmap.Run{Host: numbers[run.Host], Count: run.Count})
	}
	mapping := vector(runs)
	if len(mapping) > maxMapping {
		mapping = vector(firstPeriod(runs))
	}
	if len(mapping) > maxMapping {
		return ""
	}
	return mapping
}

func vector(runs rankmap.Layout) string {
	text := []byte("(vector")
	for len(runs) > 0 && len(text) <= maxMapping {
		first, n := runs[0], 1
		for n < len(runs) && runs[n].Host == first.Host+n && runs[n].Count == first.Count {
			n++
		}
		text = fmt.Appendf(text, ",(%d,%d,%d)", first.Host, n, first.Count)
		runs = runs[n:]
	}
	return string(text) + ")"
}

// firstPeriod returns the runs before node 0 comes again, if the rest repeats
// them. Else it returns them all.
func firstPeriod(runs rankmap.Layout) rankmap.Layout {
	period := 1 + slices.IndexFunc(runs[1:], func(r rankmap.Run) bool { return r.Host == 0 })
	if period == 0 {
		return runs
	}
	for i, run := range runs {
		model := runs[i%period]
		if cutShort := i == len(runs)-1 && run.Host == model.Host && run.Count < model.Count; run != model && !cutShort {
			return runs
		}
	}
	return runs[:period]
}
