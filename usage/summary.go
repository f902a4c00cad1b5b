package usage

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// Summary is the report on a job that has ended, for people.
func (j *Job) Summary() string {
	var table Table
	_ = table.AddColumns("JobID,NTasks%6,Nodelist,AveCPU,MinCPU,MinCPUTask,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxDiskRead,MaxDiskWrite")
	return table.Format([]*Job{j}) + fmt.Sprintf("wall time %.2f s, CPU time %.2f s, CPU efficiency %.0f%%, imbalance %.0f%%\n",
		j.Seconds, j.CPUSeconds(), 100*j.Efficiency(), 100*j.Imbalance())
}

// SummaryJSON is the same for programs.
func (j *Job) SummaryJSON() []byte {
	text, _ := json.MarshalIndent(struct {
		*Job
		CPUSeconds float64 `json:"cpu_seconds"`
		Efficiency float64 `json:"cpu_efficiency"`
		Imbalance  float64 `json:"imbalance"`
	}{j, j.CPUSeconds(), j.Efficiency(), j.Imbalance()}, "", "  ")
	return append(text, '\n')
}

// Overview has a row for each step of the jobs, which fits a terminal's width.
func Overview(jobs []*Job, header bool, width int) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if header {
		fmt.Fprintln(w, "JOB\tRANKS\tHOSTS\tTIME\tCPU%\tMEMORY\tPEAK/RANK\tPROGRAM")
	}
	for _, j := range jobs {
		for _, step := range j.Steps {
			busy := step.Figures[CPU].Total / max(j.Seconds*float64(step.Tasks), 1e-9)
			fmt.Fprintf(w, "%s.%d\t%d\t%d\t%v\t%.0f\t%s\t%s\t%s\n", j.ID, step.Step, step.Tasks, len(step.Hosts), time.Duration(j.Seconds)*time.Second,
				100*busy, HumanBytes(step.Figures[RSS].Total), HumanBytes(step.Figures[PeakRSS].Max.Value), strings.Trim(strconv.Quote(filepath.Base(j.Program)), `"`))
		}
	}
	w.Flush()
	var fitted strings.Builder
	for line := range strings.Lines(text.String()) {
		if runes := []rune(line); len(runes)-1 > width && width > 0 {
			line = string(runes[:width-1]) + "+\n"
		}
		fitted.WriteString(line)
	}
	return fitted.String()
}

// RankTable has a row for each rank. If rows is not 0, it has bars, and at most
// that many ranks: those that stand out.
func (j *Job) RankTable(header bool, rows int) string {
	type stepRank struct {
		step int
		Rank
	}
	var ranks []stepRank
	var mostMemory, meanCPU float64
	for _, step := range j.Steps {
		for _, rank := range step.Ranks {
			ranks, mostMemory = append(ranks, stepRank{step.Step, rank}), max(mostMemory, rank.Figures[RSS])
			meanCPU += rank.CPUPercent
		}
	}
	meanCPU /= float64(max(1, len(ranks)))
	fullCPU := float64(100 * j.CPUsPerRank)
	if rows > 0 && len(ranks) > rows {
		oddness := func(r stepRank) float64 {
			return max(r.CPUPercent-meanCPU, meanCPU-r.CPUPercent)/fullCPU + r.Figures[RSS]/max(mostMemory, 1)
		}
		slices.SortStableFunc(ranks, func(a, b stepRank) int { return cmp.Compare(oddness(b), oddness(a)) })
		ranks = ranks[:rows]
		slices.SortFunc(ranks, func(a, b stepRank) int { return cmp.Or(a.step-b.step, a.Rank.Rank-b.Rank.Rank) })
	}

	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if header {
		fmt.Fprintln(w, "JOB\tRANK\tHOST\tPID\tCPUS\tSTATE\tCPU%\tRSS\tSTAGE")
	}
	for _, r := range ranks {
		cpu, memory := strconv.Itoa(int(r.CPUPercent+0.5)), HumanBytes(r.Figures[RSS])
		if rows > 0 {
			cpu, memory = bar(r.CPUPercent/fullCPU)+" "+cpu, bar(r.Figures[RSS]/max(mostMemory, 1))+" "+memory
		}
		fmt.Fprintf(w, "%s.%d\t%d\t%s\t%d\t%s\t%s\t%s\t%s\t%s\n",
			j.ID, r.step, r.Rank.Rank, r.Host, r.PID, cmp.Or(r.CPUs, "-"), cmp.Or(r.State, "-"), cpu, memory, r.Stage)
	}
	w.Flush()
	return text.String()
}

func bar(part float64) string {
	const width = 10
	full := int(min(part, 1)*width + 0.5)
	return strings.Repeat("█", full) + strings.Repeat("·", width-full)
}

// HumanBytes is like "1.5G".
func HumanBytes(n float64) string {
	unit := 0
	for n /= 1024; n >= 1024 && unit < 3; n /= 1024 {
		unit++
	}
	return fmt.Sprintf("%.1f%c", n, "KMGT"[unit])
}
