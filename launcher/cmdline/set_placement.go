package cmdline

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"gompiexec/machines"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

// setMapBy may be called again with one value, and reads its file only once.
func setMapBy(p *parser, policy string) error {
	file, err := p.Policy.SetMapBy(policy)
	switch {
	case err != nil || file.Path == "" || p.mapFiles[file.Path]:
		return err
	case p.readsNoFiles:
		return errors.New("it cannot name a file; use the key hostfile")
	}
	p.mapFiles = map[string]bool{file.Path: true}
	if file.IsRankfile {
		return readRankfile(p, file.Path)
	}
	p.Machines = nil
	return setMachinesFile(p, file.Path)
}

func setBinding(p *parser, text string) error {
	if strings.Contains(text, "=") {
		return p.Policy.SetIntelBinding(text, p.ompThreads)
	}
	return setBindTo(p, text)
}

func setMemory(p *parser, policy string) error {
	if policy == "local_only" { // Open MPI's parameter
		policy = "local"
	}
	verbose, err := p.Policy.SetMemory(policy)
	p.ShowPlan = p.ShowPlan || verbose
	return err
}

func setBindTo(p *parser, target string) error { return p.Policy.SetBindTo(target) }

func setCPUBind(p *parser, target string) error {
	verbose, err := p.Policy.SetCPUBind(target)
	p.ShowPlan = p.ShowPlan || verbose
	return err
}

func (p *parser) setCPUsPerRank(n string, unit rankmap.Unit) error {
	p.Policy.Unit = unit
	return setCount(&p.Policy.CPUsPerRank, n, 1, topology.MaxIndex)
}

func setCPUSet(p *parser, list string) (err error) {
	p.Policy.CPUSet, err = topology.ParseList(list)
	return err
}

func setGPUsPerRank(p *parser, n string) error { return setCount(&p.Policy.GPUsPerRank, n, 0, 1024) }

func setGPUBind(p *parser, how string) error {
	how, err := oneOf(how, "closest", "none")
	p.Policy.GPUsPerRank = max(1, p.Policy.GPUsPerRank)
	if how == "none" {
		p.Policy.GPUsPerRank = 0
	}
	return err
}

func setNICBind(p *parser, how string) error {
	how, err := oneOf(how, "closest", "none")
	p.Policy.NICsPerRank = map[string]int{"closest": 1}[how]
	return err
}

func readRankfile(p *parser, path string) error {
	return readFile(path, func(file *os.File) (err error) {
		var rankfile rankmap.RankfileParser
		if err := machines.EachEntry(path, file, rankfile.Add); err != nil {
			return err
		}
		if p.rankfile, err = rankfile.Lines(); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
}

func setDisplay(p *parser, list string) error {
	p.ShowPlan = true
	for item := range strings.SplitSeq(list, ",") {
		item, _, _ = strings.Cut(item, "=")
		if _, err := oneOf(item, "map", "map-devel", "bind", "bindings", "allocation", "alloc", "topo", "cpus"); err != nil {
			return err
		}
	}
	return nil
}
