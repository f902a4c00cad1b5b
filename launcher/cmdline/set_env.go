package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-envparse"

	"gompiexec/launcher/wire"
	"gompiexec/machines"
)

func addVariable(env *[]string, variable string) error {
	if name, _, found := strings.Cut(variable, "="); !found || name == "" || strings.Contains(variable, "\x00") {
		return fmt.Errorf("%q is not NAME=VALUE", variable)
	}
	*env = append(*env, variable)
	return nil
}

func addEnv(p *parser, variable string) error       { return addVariable(&p.command.Env, variable) }
func addGlobalEnv(p *parser, variable string) error { return addVariable(&p.Env, variable) }

// export is Open MPI 5's -x. It also passes on a variable that is bound to this host.
func export(p *parser, variable string) error {
	env := &p.command.Env
	if len(p.Commands) == 0 {
		env = &p.Env
	}
	if strings.Contains(variable, "=") {
		return addVariable(env, variable)
	}
	*env = append(*env, ownVariables(variable)...)
	return nil
}

// ownVariables returns our variable with a name, or all that start with NAME*.
func ownVariables(pattern string) []string {
	prefix, isPrefix := strings.CutSuffix(pattern, "*")
	if !isPrefix {
		prefix += "="
	}
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return !strings.HasPrefix(variable, prefix) })
}

func selectVariables(c *wire.Command, names string) {
	c.Selective = true
	c.Inherit = append(c.Inherit, strings.FieldsFunc(names, func(r rune) bool { return r == ',' })...)
}

func inheritListed(p *parser, names string) error {
	p.ownInherit = true
	selectVariables(&p.command.Command, names)
	return nil
}

func inheritAll(p *parser, _ string) error {
	p.ownInherit, p.command.Selective = true, false
	return nil
}

func allInheritListed(p *parser, names string) error {
	selectVariables(&p.inherit, names)
	return nil
}

func allInheritAll(p *parser, _ string) error {
	p.inherit.Selective = false
	return nil
}

func exportAsSrun(p *parser, list string) error {
	p.inherit.Selective = true
	for item := range strings.SplitSeq(list, ",") {
		switch {
		case strings.EqualFold(item, "all"):
			p.inherit.Selective = false
		case strings.EqualFold(item, "none"):
		case strings.Contains(item, "="):
			if err := addGlobalEnv(p, item); err != nil {
				return err
			}
		default:
			p.inherit.Inherit = append(p.inherit.Inherit, item)
		}
	}
	return nil
}

func addNames(names *[]string, list string) error {
	*names = append(*names, strings.Split(list, ",")...)
	return nil
}

// extendVariable reads NAME[SEPARATOR]=VALUE.
func (p *parser) extendVariable(text string, inFront bool) error {
	key, addition, _ := strings.Cut(text, "=")
	name, separator, _ := strings.Cut(strings.TrimSuffix(key, "]"), "[")
	value := os.Getenv(name)
	for _, assignment := range p.Env {
		if given, found := strings.CutPrefix(assignment, name+"="); found {
			value = given
		}
	}
	parts := slices.DeleteFunc([]string{value, addition}, func(part string) bool { return part == "" })
	if inFront {
		slices.Reverse(parts)
	}
	return addGlobalEnv(p, name+"="+strings.Join(parts, cmp.Or(separator, ":")))
}

func setPrefix(p *parser, dir string) error {
	return cmp.Or(p.extendVariable("PATH="+dir+"/bin", true), p.extendVariable("LD_LIBRARY_PATH="+dir+"/lib", true))
}

func readEnvFile(p *parser, path string) error {
	return readFile(path, func(file *os.File) error {
		return machines.EachLine(path, file, func(line string) error {
			assigned, err := envparse.Parse(strings.NewReader(line))
			for name, value := range assigned {
				err = addGlobalEnv(p, name+"="+value)
			}
			return cmp.Or(errors.Unwrap(err), err)
		})
	})
}

// addParameter takes KEY=VALUE. Those that steer a launcher act as any such variable does.
func addParameter(env *[]string, prefix, keyValue string) error {
	if strings.HasPrefix(keyValue, "=") {
		return fmt.Errorf("%q is not KEY VALUE", keyValue)
	}
	return addVariable(env, prefix+keyValue)
}

func readTuneFiles(p *parser, paths string) error {
	given := p.Env
	defer func() { p.Env, p.tuned = given, append(p.tuned, p.Env...) }()
	p.Env = nil
	for path := range strings.SplitSeq(paths, ",") {
		err := readWords(path, func(words []string) error {
			if !strings.HasPrefix(words[0], "-") {
				key, value, _ := strings.Cut(strings.Join(words, " "), "=")
				return addParameter(&p.Env, openMPIPrefix, strings.TrimSpace(key)+"="+strings.TrimSpace(value))
			}
			return p.readOnlyOptions(words)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func setStreamBuffering(p *parser, mode string) error {
	mode, err := oneOf(mode, "0", "1", "2")
	p.Env = append(p.Env, openMPIPrefix+"ompi_stream_buffering="+mode, openMPIPrefix+"ess_base_stream_buffering="+mode)
	return err
}

func setMemoryKinds(p *parser, kinds string) error {
	p.MemoryKinds = kinds
	return addGlobalEnv(p, "OMPI_MCA_mpi_memory_alloc_kinds="+kinds)
}
