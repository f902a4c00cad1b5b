package fairshare

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"gompiexec/machines"
)

// Draw shows the tree, and then the jobs that run and wait.
func (s *State) Draw(now time.Time) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "NAME\tSHARES\tPERCENTAGE\tUSAGE\tPRIORITY")
	var draw func(n *Node, branch, indent string)
	draw = func(n *Node, branch, indent string) {
		shares, priority := strconv.Itoa(n.Shares), fmt.Sprintf("%.3g", n.Priority())
		if n == s.Tree.Root {
			shares = "-"
		}
		if n.Children != nil || n == s.Tree.nodes[unknownName] {
			priority = "-"
		}
		fmt.Fprintf(w, "%s%s\t%s\t%.2f%%\t%.0f\t%s\n", branch, plain(n.Name), shares, 100*n.Percentage, n.Usage, priority)
		for i, child := range n.Children {
			if i < len(n.Children)-1 {
				draw(child, indent+"├─ ", indent+"│  ")
			} else {
				draw(child, indent+"└─ ", indent+"   ")
			}
		}
	}
	draw(s.Tree.Root, "", "")

	slots := 0
	for _, host := range s.Hosts {
		slots += host.Slots
	}
	fmt.Fprintf(w, "\n%d of %d slots are free\n", s.Free(), slots)
	if len(s.Jobs) > 0 {
		fmt.Fprintln(w, "STATE\tUSER\tJOB\tSLOTS\tTIME\tHOSTS\tPROGRAM")
	}
	running := slices.DeleteFunc(slices.Clone(s.Jobs), func(job *Job) bool { return job.Grant == nil })
	slices.SortFunc(running, olderFirst)
	for _, job := range append(running, s.Queue()...) {
		state, since, hosts := "waiting", job.Queued, "-"
		if job.Grant != nil {
			state, since, hosts = "running", job.Grant.Started, machines.Fold(slices.Collect(maps.Keys(job.Grant.Slots)))
		}
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%v\t%s\t%s\n",
			state, plain(job.User), job.PID, job.Slots(), now.Sub(since).Round(time.Second), plain(hosts), plain(job.Program))
	}
	for _, user := range slices.Sorted(maps.Keys(s.InLine)) {
		if more := s.InLine[user]; more > 0 {
			fmt.Fprintf(w, "%d more of %s's jobs wait\n", more, plain(user))
		}
	}
	w.Flush()
	return text.String()
}

// plain keeps another user's text from acting on the table or the terminal.
func plain(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
