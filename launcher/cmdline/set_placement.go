package cmdline

import (
	"fmt"
	"os"
	"strings"

	"gompiexec/machines"
	"gompiexec/rankmap"
	"gompiexec/topology"
)

func setMapBy(p *parser, policy string) error {
	p.MapIsGiven = p.MapIsGiven || !strings.HasPrefix(policy, ":")
	switch file, err := p.Policy.SetMapBy(policy); {
	case err != nil || file.Path == "":
		return err
	case file.IsRankfile:
		return readRankfile(p, file.Path)
	default:
		p.Machines = nil
		return setMachinesFile(p, file.Path)
	}
}

func setBindTo(p *parser, target string) error { return p.Policy.SetBindTo(target) }

func setCPUBind(p *parser, target string) error {
	verbose, err := p.Policy.SetCPUBind(target)
	p.ShowPlan = p.ShowPlan || verbose
	return err
}

func setCPUsPerRank(p *parser, n string) error {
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
	p.Policy.ClosestNIC = how == "closest"
	return err
}

func readRankfile(p *parser, path string) error {
	return readFile(path, func(file *os.File) (err error) {
		var rankfile rankmap.RankfileParser
		if err := machines.EachEntry(path, file, rankfile.Add); err != nil {
			return err
		}
		if p.Policy.Rankfile, err = rankfile.Lines(); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
}

func setDisplay(p *parser, list string) error {
	p.ShowPlan = true
	for item := range strings.SplitSeq(list, ",") {
		if _, err := oneOf(item, "map", "map-devel", "bind", "bindings", "allocation"); err != nil {
			return err
		}
	}
	return nil
}
