package cmdline

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gompiexec/launcher/process"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/usage"
)

// StatRequest is what --stat asks for.
type StatRequest struct {
	Jobs     []JobStep // nil for all
	AllSteps bool
	Ranks    bool
	Watch    bool
	Stacks   bool
	Samples  int
	Table    usage.Table

	Host    string   // where the jobs were launched, if that was given
	options []string // as they were given, but for the jobs
}

// ThisHost stands before a job that is to be sought nowhere else.
const ThisHost = "localhost"

// Errand returns a launch that asks the same on another host. Its program is the agent's own.
func (s *StatRequest) Errand(host, batchSystem string) (*Request, error) {
	hosts, err := machines.ParseList(host)
	if err != nil {
		return nil, err
	}
	args := append([]string{process.Self, "--stat", ThisHost + ":"}, s.options...)
	for _, j := range s.Jobs {
		args = append(args, strings.TrimSuffix(fmt.Sprintf("%d.%d", j.Job, j.Step), ".-1"))
	}
	r := defaults()
	r.IsErrand, r.BatchSystem, r.InputRank = true, batchSystem, wire.NoRank
	r.Commands = []Command{{Args: args, Dir: "/", Ranks: 1, Hosts: hosts, Policy: &r.Policy}}
	if s.Watch {
		r.Output.RawTerminal, r.InputRank = true, 0
	}
	return &r, nil
}

// JobStep names a job, and one of its steps unless Step is -1.
type JobStep struct{ Job, Step int }

// statOptions are sstat's, whose letters mean other things in a launch.
var statOptions = [...]option{
	{heading: "After --stat", names: "--stat", value: "[[HOST:]JOB[.STEP],...]", set: addJobs, help: "the jobs to show, by our id or Slurm's (default: all of yours)"},
	{names: "-j --jobs", value: "JOB[.STEP],...", set: addJobs, help: "the same"},
	{names: "-a --allsteps", set: func(p *parser, _ string) error { p.Stat.AllSteps = true; return nil }, help: "show spawned worlds too"},
	{names: "-o --format --fields", value: "FIELD[%WIDTH],...", set: func(p *parser, list string) error { return p.Stat.Table.AddColumns(list) },
		help: "choose the columns"},
	{names: "-e --helpformat", set: func(p *parser, _ string) error { return p.print(usage.FieldNames()) }, help: "list the fields"},
	{names: "-n --noheader", set: func(p *parser, _ string) error { p.Stat.Table.NoHeader = true; return nil }, help: "leave out the header"},
	{names: "-p --parsable", set: func(p *parser, _ string) error { p.Stat.Table.Parsable, p.Stat.Table.Trailing = true, true; return nil },
		help: "end each column with |"},
	{names: "-P --parsable2", set: func(p *parser, _ string) error {
		p.Stat.Table.Parsable, p.Stat.Table.Trailing = true, false
		return nil
	},
		help: "put | between columns"},
	{names: "--noconvert", set: func(p *parser, _ string) error { p.Stat.Table.NoConvert = true; return nil }, help: "show plain bytes"},
	{names: "-i --pidformat", set: func(p *parser, _ string) error { p.Stat.Table.ByHost = true; return nil }, help: "show each host's pids"},
	{names: "--ranks", set: func(p *parser, _ string) error { p.Stat.Ranks = true; return nil }, help: "show a row for each rank"},
	{names: "--watch", set: func(p *parser, _ string) error { p.Stat.Watch = true; return nil }, help: "keep those rows live in the terminal"},
	{names: "--stacks", set: func(p *parser, _ string) error { p.Stat.Stacks = true; return nil }, help: "show where the ranks are, as one tree of calls"},
	{names: "--samples", value: "N", set: func(p *parser, n string) error { return setCount(&p.Stat.Samples, n, 1, 1000) },
		help: "look up to N times, 0.1 s apart, to see which ranks move (default: 3)"},
	{names: "-v --verbose", set: func(p *parser, _ string) error { p.Verbose = true; return nil }, help: "show the stacks of all threads, with all frames"},
	{names: "--json", set: func(p *parser, _ string) error { p.JSON = true; return nil }, help: "print JSON"},
	{names: "--help -h", set: func(p *parser, _ string) error {
		return p.print("Usage: gompiexec --stat [OPTIONS]\n" + fullHelp(p.table))
	},
		help: "show these options"},
}

func statComesFirst(*parser, string) error {
	return errors.New("it does not go with the options of a launch\nhint: see --stat --help")
}

func addJobs(p *parser, list string) error {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		if host, job, found := strings.CutLast(item, ":"); found {
			if p.Stat.Host != "" && p.Stat.Host != host {
				return errors.New("the jobs must be on one host")
			}
			p.Stat.Host, item = host, job
		}
		if item == "" {
			continue
		}
		job, step, hasStep := strings.Cut(item, ".")
		number, err := strconv.ParseUint(job, 10, 31)
		wanted := JobStep{int(number), -1}
		if err == nil && hasStep {
			number, err = strconv.ParseUint(step, 10, 31)
			wanted.Step = int(number)
		}
		if err != nil {
			return fmt.Errorf("%q is not JOB, JOB.STEP or HOST:JOB", item)
		}
		p.Stat.Jobs = append(p.Stat.Jobs, wanted)
	}
	return nil
}

// asksForStat reports whether --stat comes before any word that could be a program.
func asksForStat(args []string) bool {
	at := slices.IndexFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return name == "--stat" || name == "-stat"
	})
	if at < 0 {
		return false
	}
	p := &parser{table: statOptions[:]}
	rest, err := p.scanOptions(unbundle(args[:at]), func(*option, string, string) error { return nil })
	return err == nil && len(rest) == 0 && !slices.Contains(args[:at], "--")
}

// unbundle splits sstat's short options, as in -nP and -ojobid.
func unbundle(args []string) (split []string) {
	p := &parser{table: statOptions[:]}
	for _, arg := range args {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		for len(arg) > 2 && arg[0] == '-' && p.find(name) == nil && p.find(arg[1:2]) != nil {
			split = append(split, arg[:2])
			if !p.find(arg[1:2]).isFlag() {
				arg = arg[2:]
				break
			}
			arg = "-" + arg[2:]
		}
		split = append(split, arg)
	}
	return split
}

func parseStat(args []string) (*Request, error) {
	p := &parser{table: statOptions[:], given: map[*option]bool{}, Mode: Stat}
	for args = unbundle(args); len(args) > 0; {
		rest, err := p.scanOptions(args, p.applyToStat)
		args = rest
		if err == nil && len(rest) > 0 {
			args, err = rest[1:], addJobs(p, rest[0])
		}
		if err != nil {
			return nil, err
		}
	}
	switch s := &p.Stat; {
	case s.Stacks && (s.Watch || !s.Table.IsDefault()):
		return nil, errors.New("--stacks goes with --ranks, --samples, -v and --json, but not with --watch or sstat's options")
	case !s.Stacks && (s.Samples > 0 || p.Verbose) && p.Mode == Stat:
		return nil, errors.New("--samples and -v go with --stacks")
	}
	return &p.Request, nil
}

func (p *parser) applyToStat(o *option, name, value string) error {
	switch {
	case o.hasName("stat") || o.hasName("jobs"):
	case o.isFlag():
		p.Stat.options = append(p.Stat.options, name)
	default:
		p.Stat.options = append(p.Stat.options, name, value)
	}
	return p.apply(o, name, value)
}
