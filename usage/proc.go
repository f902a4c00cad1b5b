package usage

import "github.com/prometheus/procfs"

// process is one look at one process. Its counters include the children that
// it has waited for.
type process struct {
	state   string
	lastCPU int
	figures Figures
}

func readProcess(pid int) (process, bool) {
	const ticksPerSecond = 100 // USER_HZ, on every architecture that we run on
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return process{}, false
	}
	stat, err := proc.Stat()
	if err != nil {
		return process{}, false
	}
	p := process{state: stat.State, lastCPU: int(stat.Processor), figures: Figures{
		CPU:   float64(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) / ticksPerSecond,
		Pages: float64(stat.MajFlt + stat.CMajFlt),
	}}
	if status, err := proc.NewStatus(); err == nil {
		p.figures[RSS], p.figures[PeakRSS] = float64(status.VmRSS), float64(status.VmHWM)
		p.figures[VM], p.figures[PeakVM] = float64(status.VmSize), float64(status.VmPeak)
	}
	// Like Slurm, we count what read and write moved, whatever the cache saved.
	if io, err := proc.IO(); err == nil {
		p.figures[Read], p.figures[Written] = float64(io.RChar), float64(io.WChar)
	}
	return p, true
}
