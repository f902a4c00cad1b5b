package cmdline

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"gompiexec/pmi"
	"gompiexec/rankmap"
)

// Each command has a policy of placement. It is made from the options for the whole job, then
// the variables, then the first command's options of placement, and then its own.

// placing is one option of placement, which has been checked.
type placing struct {
	*option
	name, value string
}

// place notes an option of placement for the command that is being read.
func (p *parser) place(o *option, name, value string) error {
	p.command.placings = append(p.command.placings, placing{o, name, value})
	before := p.Policy
	defer func() { p.Policy = before }()
	return p.set(o, name, value)
}

// makePolicies gives commands that are placed alike one policy.
func (p *parser) makePolicies() error {
	base, made := p.Policy, map[string]*rankmap.Policy{}
	first := p.Commands[0].placings
	for i := range p.Commands {
		c := &p.Commands[i]
		own := slices.DeleteFunc(slices.Clone(c.Env), func(assignment string) bool { return !steersFromOptions(assignment) })
		placings := slices.DeleteFunc(slices.Clone(first), func(inherited placing) bool {
			return slices.ContainsFunc(c.placings, func(own placing) bool { return own.option == inherited.option })
		})
		placings = append(placings, c.placings...)
		key := strings.Join(own, "\x00")
		for _, s := range placings {
			key += "\x00" + s.name + "\x00" + s.value
		}
		if made[key] == nil {
			p.Policy = base
			if err := p.makePolicy(placings, own); err != nil {
				return err
			}
			made[key] = new(p.Policy)
		}
		c.Policy = made[key]
		if i > 0 && reflect.DeepEqual(c.Policy, p.Commands[i-1].Policy) {
			c.Policy, made[key] = p.Commands[i-1].Policy, p.Commands[i-1].Policy
		}
		if c.Policy.SkipLocal && !p.Commands[0].Policy.SkipLocal {
			return errors.New("NOLOCAL holds for the whole job\nhint: use --nolocal, or give this command its own -host")
		}
	}
	p.Policy = *p.Commands[0].Policy
	return nil
}

// makePolicy completes p.Policy.
func (p *parser) makePolicy(placings []placing, env []string) error {
	v := p.variables
	if len(env) > 0 {
		v = maps.Clone(v)
		v.add(env, inCommand)
	}
	p.ompThreads = v.get("OMP_NUM_THREADS")
	err := p.applyVariables(v, func(o *option) bool {
		return o.places && !slices.ContainsFunc(placings, func(s placing) bool { return s.option == o })
	})
	for _, s := range placings {
		err = cmp.Or(err, p.set(s.option, s.name, s.value))
	}
	if err == nil && !p.Policy.ChoosesCPUs() && p.rankfile == nil {
		err = p.Policy.SetIntelPinning(v.get)
	}
	if p.Policy.Device == "auto" {
		p.Policy.Device = cmp.Or(p.distDevice, "auto")
	}
	if p.rankfile != nil {
		p.Policy.Rankfile, p.Policy.Spread = p.rankfile, rankmap.OnePerEntry
	}
	return err
}

// SpawnPolicy returns a policy with a spawn's info keys applied. Those that count are the names of
// options of placement, with _ for -, and Open MPI's for them.
func SpawnPolicy(policy rankmap.Policy, hints []pmi.Pair) (*rankmap.Policy, error) {
	pmixNames := map[string]string{"pmix.mapby": "map-by", "pmix.rankby": "rank-by", "pmix.bindto": "bind-to", "pmix.ppr": "ppr", "pmix.cpulist": "cpu-list"}
	p := &parser{table: launchOptions[:], Policy: policy, readsNoFiles: true}
	for _, hint := range hints {
		o := p.find(cmp.Or(pmixNames[hint.Key], strings.ReplaceAll(hint.Key, "_", "-")))
		if o == nil || !o.places || o.isFlag() && isFalse(hint.Value) {
			continue
		}
		if err := p.set(o, "the info key "+hint.Key, hint.Value); err != nil {
			return nil, err
		}
	}
	return &p.Policy, nil
}
