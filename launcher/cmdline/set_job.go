package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gompiexec/apinfo"
	"gompiexec/launcher/wire"
	"gompiexec/machines"
	"gompiexec/rankmap"
)

// This file has the options for ranks, hosts and endings.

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
	if object := map[string]string{"all": "hwthread", "allcores": "core"}[n]; object != "" { // Intel MPI's
		return setMapBy(p, "ppr:1:"+object)
	}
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

// setMachinesFile gives the job the first command's files. A later command's are its own.
func setMachinesFile(p *parser, path string) error {
	hosts, err := machines.ReadFile(path)
	if len(p.Commands) > 0 && p.Machines != nil {
		p.command.Machines = append(p.command.Machines, hosts...)
	} else {
		p.Machines = append(p.Machines, hosts...)
	}
	return fromFile(err)
}

func setMachinesFileOrList(p *parser, text string) error {
	if _, err := os.Stat(text); err != nil && !strings.Contains(text, "/") {
		return addHosts(p, text)
	}
	return setMachinesFile(p, text)
}

// setDefaultMachines lets the file be empty, as Open MPI's own is.
func setDefaultMachines(p *parser, path string) (err error) {
	if p.DefaultMachines, err = machines.ReadFile(path); errors.Is(err, machines.ErrEmpty) || path == "none" {
		return nil
	}
	return fromFile(err)
}

func setUmask(p *parser, text string) error {
	mask, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return fmt.Errorf("%q is not a mask like 027", text)
	}
	p.Umask = new(int(mask))
	return nil
}

func checkLimits(_ *parser, list string) error {
	for name := range strings.SplitSeq(list, ",") {
		if _, err := oneOf(name, "all", "core", "cpu", "fsize", "data", "stack", "rss", "nproc", "nofile", "memlock", "as"); err != nil {
			return fmt.Errorf("%w\nhint: set other limits in a wrapper script", err)
		}
	}
	return nil
}

// abortOnFailure also overrides the variables that ask for the opposite.
func abortOnFailure(p *parser, _ string) error {
	p.KeepGoing, p.given[p.find("keep-going")] = false, true
	return setFaultTolerance(p, "no")
}

// setRuntimeOptions takes each of Open MPI 5's as our option of like name.
func setRuntimeOptions(p *parser, list string) error {
	for item := range strings.SplitSeq(strings.ToLower(list), ",") {
		key, value, _ := strings.Cut(item, "=")
		if key == "error-nonzero-status" {
			key, value = map[bool]string{true: "keep-going", false: "abort-on-failure"}[isFalse(value)], ""
		}
		key = cmp.Or(map[string]string{"donotlaunch": "dry-run", "recoverable": "keep-going", "notifyerrors": "enable-recovery"}[key], key)
		if o := p.find(key); o != nil && (o.isFlag() || o.refusal != "") {
			if isFalse(value) {
				continue
			}
			value = ""
		}
		if err := p.readOnlyOptions([]string{strings.TrimSuffix("--"+key+"="+value, "=")}); err != nil {
			return err
		}
	}
	return nil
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

// setDuration takes seconds, units as in 10m or 1d12h, and a batch system's [[DAYS-]HH:]MM:SS.
func setDuration(d *time.Duration, text string) error {
	const maxDays = 36500
	days, rest := "0", text
	if i := strings.IndexAny(text, "d-"); i > 0 {
		days, rest = text[:i], text[i+1:]
	}
	switch clock := strings.Split(rest, ":"); {
	case len(clock) == 3:
		rest = clock[0] + "h" + clock[1] + "m" + clock[2] + "s"
	case rest == text && len(clock) == 2:
		rest = clock[0] + "m" + clock[1] + "s"
	case rest == text && strings.Trim(text, "0123456789.") == "":
		rest += "s"
	case text == days+"d":
		rest = "0"
	}
	count, badDays := strconv.ParseFloat(days, 64)
	within, err := time.ParseDuration(rest)
	if badDays != nil || err != nil || !(count >= 0 && count <= maxDays) || within < 0 || within > maxDays*24*time.Hour {
		return fmt.Errorf("%q is not a time like 30, 2.5, 10m, 1d or 01:30:00", text)
	}
	*d = time.Duration(count*float64(24*time.Hour)) + within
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

func noTransfer(p *parser, _ string) error {
	p.Preload.Programs, p.given[p.find("transfer")] = false, true
	return nil
}

func setPreloadDir(p *parser, dir string) error {
	p.Preload.Dir = dir
	if !strings.HasPrefix(dir, "/") || strings.ContainsAny(dir, ":;") {
		return fmt.Errorf("%q is not a full path without colons", dir)
	}
	return nil
}

func setPreloadCache(p *parser, text string) error {
	var size int
	err := setCount(&size, text, 0, math.MaxInt32)
	p.Preload.CacheMiB = int64(size)
	return err
}

// setFaultTolerance takes the values of PRRTE's schizo_ompi.c.
func setFaultTolerance(p *parser, how string) error {
	how, err := oneOf(how, "ulfm", "mpi", "yes", "true", "1", "no", "false", "0")
	p.FaultTolerant, p.given[p.find("enable-recovery")] = !isFalse(how), true
	return err
}

// setWarning takes sbatch's form too, which may begin with B: or R:.
func setWarning(p *parser, text string) error {
	name, before, hasTime := strings.Cut(text, "@")
	name = strings.ToUpper(name[strings.LastIndex(name, ":")+1:])
	number, _ := strconv.Atoi(name)
	p.Warning = Warning{cmp.Or(unix.SignalNum("SIG"+strings.TrimPrefix(name, "SIG")), unix.Signal(number)), time.Minute}
	if s := p.Warning.Signal; s < 1 || s > 64 || slices.Contains([]unix.Signal{unix.SIGKILL, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}, s) {
		return fmt.Errorf("%q is not a signal that ranks can act on, such as USR1", name)
	}
	if hasTime {
		return setDuration(&p.Warning.Before, before)
	}
	return nil
}

// ParseDuration reads a time as the options do.
func ParseDuration(text string) (d time.Duration, err error) {
	err = setDuration(&d, text)
	return d, err
}
