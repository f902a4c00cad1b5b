package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/shlex"

	"gompiexec/apinfo"
	"gompiexec/launcher/sockets"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
)

// This file has the options for ranks, hosts, endings and remote start.

func setCount(count *int, text string, least, most int) (err error) {
	if *count, err = rankmap.ParseCount(text, least, most); err != nil {
		return fmt.Errorf("the value %w", err)
	}
	return nil
}

func setRanks(p *parser, n string) error    { return p.setRanksAs("n", n) }
func setRanksAsC(p *parser, n string) error { return p.setRanksAs("c", n) }

func (p *parser) setRanksAs(name, n string) error {
	if p.countedBy != "" && p.countedBy != name {
		return errors.New("-c is a number of ranks here, and so is -n\nhint: for CPUs per rank, use --cpus-per-rank")
	}
	p.countedBy = name
	return setCount(&p.command.Ranks, n, 0, rankmap.MaxRanks)
}

func setPerHost(p *parser, n string) error {
	return setCount(&p.Policy.PerHost, n, 1, rankmap.MaxRanksPerHost)
}

func allowOversubscription(p *parser, _ string) error {
	p.Policy.Oversubscribe = rankmap.Allow
	return nil
}

func refuseOversubscription(p *parser, _ string) error {
	p.Policy.Oversubscribe = rankmap.Refuse
	return nil
}

// setSoft reads the MPI standard's triplets: A, A:B or A:B:STEP, where a step
// may be negative.
func setSoft(p *parser, list string) error {
	p.command.Soft = nil
	for triplet := range strings.SplitSeq(list, ",") {
		var numbers []int
		for word := range strings.SplitSeq(triplet, ":") {
			n, err := strconv.ParseInt(strings.TrimSpace(word), 10, 32)
			numbers = append(numbers, int(n))
			if err != nil || len(numbers) > 3 {
				return fmt.Errorf("%q is not like 4, 2:8 or 2:8:2", triplet)
			}
		}
		t := rankmap.Triplet{First: numbers[0], Last: numbers[min(1, len(numbers)-1)], Step: 1}
		if len(numbers) == 3 {
			t.Step = numbers[2]
		}
		if t.Step == 0 || (t.Last-t.First)*t.Step < 0 {
			return fmt.Errorf("the step of %q never leads to its end", triplet)
		}
		if t.Step < 0 {
			t = rankmap.Triplet{First: t.First + (t.Last-t.First)/t.Step*t.Step, Last: t.First, Step: -t.Step}
		}
		p.command.Soft = append(p.command.Soft, t)
	}
	return nil
}

func setUniverse(p *parser, size string) error {
	switch strings.ToLower(size) {
	case "system":
		p.Universe = 0
	case "infinite":
		p.Universe = -1
	default:
		return setCount(&p.Universe, size, 1, math.MaxInt32)
	}
	return nil
}

func setMachinesFile(p *parser, path string) error {
	hosts, err := machines.ReadFile(path)
	p.Machines = append(p.Machines, hosts...)
	return fromFile(err)
}

func addHosts(p *parser, list string) error {
	hosts, err := machines.ParseList(list)
	p.command.Hosts = append(p.command.Hosts, hosts...)
	return err
}

func setArch(p *parser, arch string) error {
	p.command.Arch = arch
	if arch == "" || strings.Contains(arch, "/") {
		return fmt.Errorf("%q cannot be part of a file's name", arch)
	}
	return nil
}

func oneOf(value string, choices ...string) (string, error) {
	value = strings.ToLower(value)
	if !slices.Contains(choices, value) {
		return "", fmt.Errorf("%q is not one of %s", value, strings.Join(choices, ", "))
	}
	return value, nil
}

func setBatchSystem(p *parser, name string) (err error) {
	p.BatchSystem, err = oneOf(name, "slurm", "pbs", "lsf", "sge", "cobalt", "ll", "user")
	return err
}

// SingletonOption makes this program the rank that stands for a singleton. Its port follows.
const SingletonOption = "--internal-singleton"

func setSingleton(p *parser, portAndPID string) error {
	port, pid, _ := strings.Cut(portAndPID, " ")
	self, err := os.Executable()
	p.command.Args, p.command.Ranks, p.InputRank = []string{self, SingletonOption, port}, 1, wire.NoRank
	return cmp.Or(err, setCount(new(int), port, 1, math.MaxUint16), setCount(&p.Singleton, pid, 1, math.MaxInt32))
}

func setSeparator(p *parser, word string) error {
	p.separator = word
	return nil
}

// setDuration takes seconds, or a number with a unit, as in 10m.
func setDuration(d *time.Duration, text string) (err error) {
	withUnit := text
	if strings.Trim(text, "0123456789.") == "" {
		withUnit += "s"
	}
	if *d, err = time.ParseDuration(withUnit); err != nil || *d < 0 {
		return fmt.Errorf("%q is not a time like 30, 2.5 or 10m", text)
	}
	return nil
}

func setHostTimeout(p *parser, text string) error {
	err := setDuration(&p.Access.Timeout, text)
	if err == nil && (p.Access.Timeout < time.Second || p.Access.Timeout > 30*24*time.Hour) {
		return errors.New("it must be from 1 second to 720h")
	}
	return err
}

// launcherOfProgram returns the launcher that a program stands for, if any.
func launcherOfProgram(program string) wire.Launcher {
	for _, l := range []wire.Launcher{wire.LaunchSSH, wire.LaunchSlurm, wire.LaunchPBS, wire.LaunchLSF, wire.LaunchSGE} {
		if slices.Contains(l.Programs(), filepath.Base(program)) {
			return l
		}
	}
	return ""
}

func setLauncher(p *parser, name string) error {
	synonyms := map[string]string{"blaunch": "lsf", "qrsh": "sge", "srun": "slurm", "pbsdsh": "pbs", "local": "fork"}
	name, err := oneOf(cmp.Or(synonyms[name], name), "ssh", "rsh", "slurm", "lsf", "sge", "pbs", "fork")
	p.Access.Launcher = wire.Launcher(name)
	return err
}

// setLauncherProgram also takes Open MPI's "ssh -p 2222 : rsh".
func setLauncherProgram(p *parser, program string) error {
	words := []string{program}
	if _, err := os.Stat(program); err != nil {
		first, _, _ := strings.Cut(program, " : ")
		if words, err = shlex.Split(first); err != nil || len(words) == 0 {
			return fmt.Errorf("%q is not a command", program)
		}
	}
	p.Access.Program = words[0]
	p.Access.Args = append(words[1:], p.Access.Args...)
	return nil
}

func addLauncherArgs(p *parser, text string) error {
	words, err := shlex.Split(text)
	// Slurm sets this for Hydra in every job. It would break ssh, and our srun gets it as a variable.
	p.Access.Args = append(p.Access.Args, slices.DeleteFunc(words, func(word string) bool { return word == "--external-launcher" })...)
	return err
}

func setFanOut(p *parser, n string) error { return setCount(&p.Access.FanOut, n, 1, machines.MaxHosts) }

func setPortRange(p *parser, text string) error {
	ports, err := sockets.ParsePortRange(text)
	p.Access.Ports = wire.PortRange(ports)
	return err
}

func noTree(p *parser, _ string) error {
	p.Access.FanOut = machines.MaxHosts
	return nil
}

func setApinfoVersion(p *parser, text string) error {
	p.Apinfo, _ = strconv.Atoi(text)
	if !apinfo.Supported(p.Apinfo) {
		return fmt.Errorf("the versions are 1 and 5, not %q", text)
	}
	return nil
}

func setDialect(p *parser, name string) error {
	name, err := oneOf(name, "hydra", "mpich", "openmpi")
	p.OpenMPI = name == "openmpi"
	return err
}
