package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/google/shlex"

	"gompiexec/launcher/streams"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

// Sweep is what --sweep asks for.
type Sweep struct {
	File, Log string
	defaults  []placing // the options of the command line that are for its jobs
}

// isSweepsOwn reports whether an option holds for all of a sweep, as those that choose or reach hosts do.
func isSweepsOwn(o *option) bool {
	const names = "sweep sweep-log f machine default-hostfile host machinefilepath nolocal rmk pool umask accept-new-hosts launcher launcher-exec " +
		"launcher-exec-args r port-range ssh-only keep-warm host-timeout topology-root"
	return slices.ContainsFunc(strings.Fields(names), o.hasName)
}

// isNotForSweeps is the same for those that cannot have their effect in one.
func isNotForSweeps(o *option) bool {
	const names = "arch rankfile rankmap taskmap soft stdin s pty pmi_args fan-out no-tree json " +
		"check dry-run show-topology show-apinfo shares import-usage stop-warm"
	return slices.ContainsFunc(strings.Fields(names), o.hasName)
}

// noteForSweep takes each option of the command line, or of a job's line.
func (p *parser) noteForSweep(o *option, name, value string) error {
	if !p.isJobOfSweep {
		if p.fileDepth == 0 {
			p.Sweep.defaults = append(p.Sweep.defaults, placing{o, name, value})
		}
		return nil
	}
	if isSweepsOwn(o) {
		return errors.New(name + " holds for a whole sweep\nhint: give it on the command line")
	} else if isNotForSweeps(o) {
		return errors.New(name + " does not go with --sweep")
	}
	return nil
}

func (p *parser) checkSweep() error {
	if p.Sweep.File == "" {
		if p.Sweep.Log != "" {
			return errors.New("--sweep-log goes with --sweep")
		}
		return nil
	}
	if len(p.Commands) > 0 || p.configFile != "" || p.MultiProg != nil {
		return errors.New("a sweep's programs are in its file, and not on the command line")
	}
	if i := slices.IndexFunc(p.Sweep.defaults, func(d placing) bool { return isNotForSweeps(d.option) }); i >= 0 {
		return errors.New(p.Sweep.defaults[i].name + " does not go with --sweep")
	}
	for _, pattern := range append(p.Output.Files[:], streams.Pattern(p.UsageFile)) {
		if pattern != "" && !strings.Contains(string(pattern), "%j") && !strings.HasPrefix(string(pattern), "/dev/") {
			return fmt.Errorf("each job would write over %s\nhint: put %%j, the job's line, in its name", pattern)
		}
	}
	p.Access.FanOut = machines.MaxHosts // each job has other hosts, which no one tree would suit
	p.Mode, p.Sweep.defaults = RunSweep, slices.DeleteFunc(p.Sweep.defaults, func(d placing) bool { return isSweepsOwn(d.option) })
	return nil
}

// EachJob calls use with the words of each job in a sweep's file, and the number of its line.
func EachJob(name string, file io.Reader, use func(line int, words []string) error) error {
	return eachNumberedLine(name, file, shlex.Split, use)
}

// ParseJob returns the launch for a line of the sweep that r is. It has yet to be given hosts.
func (r *Request) ParseJob(line int, words []string) (*Request, error) {
	p := &parser{table: launchOptions[:], given: map[*option]bool{}, separator: ":", Request: defaults()}
	p.site = r.site
	for _, d := range r.Sweep.defaults {
		if err := p.apply(d.option, d.name, d.value); err != nil {
			return nil, err
		}
	}
	p.isJobOfSweep, p.countedBy = true, ""
	if err := p.readCommands(words); err != nil {
		return nil, err
	}
	if p.Mode != Launch || p.Machines != nil || p.rankfile != nil {
		return nil, errors.New("a line of a sweep is a launch, on the sweep's hosts")
	}
	p.Machines = machines.List{} // so that no variable names any
	if err := p.finish(); err != nil {
		return nil, err
	}
	p.Machines, p.DefaultMachines, p.MachinesPath, p.Policy.SkipLocal = nil, nil, "", false
	p.Access, p.SSHArgs, p.SrunArgs, p.BatchSystem, p.TopologyRoot = r.Access, r.SSHArgs, r.SrunArgs, r.BatchSystem, r.TopologyRoot
	p.Pool, p.InputRank = r.Pool, wire.NoRank
	for i := range p.Commands {
		c := &p.Commands[i]
		c.Hosts = nil
		if c.Ranks == 0 && p.MultiProg != nil {
			c.Ranks = p.MultiProg.Ranks()
		}
		c.Ranks = cmp.Or(c.Ranks, c.Policy.PerHost, 1)
	}
	number := strconv.Itoa(line)
	fill := strings.NewReplacer("%%", "%%", "%j", number).Replace
	for _, pattern := range []*streams.Pattern{&p.Output.Label, &p.Output.Files[0], &p.Output.Files[1]} {
		*pattern = streams.Pattern(fill(string(*pattern)))
	}
	p.UsageFile, p.Output.SweepJob, p.Env = fill(p.UsageFile), number, append(p.Env, "GOMPIEXEC_SWEEP_JOB="+number)
	return &p.Request, nil
}
