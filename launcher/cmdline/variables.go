package cmdline

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"gompiexec/machines"
)

// Other launchers also take their settings from variables, and Open MPI's from files of
// parameters, where a line KEY = VALUE stands for the variable OMPI_MCA_KEY.

// layer is where a variable was set. Higher ones win.
type layer int

const (
	inSystemFile layer = iota
	inUserFile
	exported
	inOptions
	inCommand
	inOverrideFile
)

type variable struct {
	value  string
	layer  layer
	source string // for messages
}

// variables holds those that may steer a launcher.
type variables map[string]variable

const (
	openMPIPrefix = "OMPI_MCA_"
	prrtePrefix   = "PRTE_MCA_"
)

// steersFromOptions reports whether a variable counts in -genv, -env and -x too. Others
// there are for the ranks alone, which may be launchers themselves.
func steersFromOptions(assignment string) bool {
	return hasAnyPrefix(assignment, openMPIPrefix, prrtePrefix, "I_MPI_", "OMP_NUM_THREADS=")
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func (v variables) add(assignments []string, at layer) {
	for _, assignment := range assignments {
		if steersFromOptions(assignment) || at == exported && hasAnyPrefix(assignment, "HYDRA_", "PALS_", "MPIEXEC_", "MPICH_PORT", "MACHINES_", "GOMPIEXEC_") {
			name, value, _ := strings.Cut(assignment, "=")
			v.set(name, variable{value, at, name})
		}
	}
}

func (v variables) set(name string, to variable) {
	if old, isSet := v[name]; !isSet || old.layer <= to.layer {
		v[name] = to
	}
}

func (v variables) get(name string) string { return v[name].value }

// readVariables takes those of the options for the whole job.
func (p *parser) readVariables() error {
	v := variables{}
	v.add(os.Environ(), exported)
	p.Env = append(slices.DeleteFunc(p.tuned, func(assignment string) bool { // they rank just below exported ones
		name, _, _ := strings.Cut(assignment, "=")
		return v.get(name) != ""
	}), p.Env...)
	v.add(p.Env, inOptions)
	p.variables = v
	if p.site == nil {
		p.site = &siteFiles{sync.OnceValue(openMPIsDirectory), map[string][]parameter{}}
	}
	for _, file := range parameterFiles(v, p.site.etc()) {
		if err := p.readParameters(file); err != nil {
			return err
		}
	}
	list := v.get(openMPIPrefix + "mca_base_env_list")
	for item := range strings.SplitSeq(list, cmp.Or(v.get(openMPIPrefix+"mca_base_env_list_delimiter"), ";")) {
		if strings.Contains(item, "=") {
			p.Env = slices.Insert(p.Env, 0, item)
		} else if item != "" {
			p.Env = slices.Insert(p.Env, 0, ownVariables(item)...)
		}
	}
	return nil
}

type parameterFile struct {
	path, prefix string
	layer        layer
}

// parameterFiles returns those that may exist, the weakest first (mca_base_var.c of Open MPI).
func parameterFiles(v variables, etc string) (files []parameterFile) {
	home := os.Getenv("HOME")
	if etc != "" {
		files = []parameterFile{{etc + "/prte-mca-params.conf", prrtePrefix, inSystemFile}, {etc + "/openmpi-mca-params-override.conf", openMPIPrefix, inOverrideFile}}
	}
	files = append(files, parameterFile{home + "/.prte/mca-params.conf", prrtePrefix, inUserFile})
	if list := cmp.Or(v.get(openMPIPrefix+"mca_base_param_files"), v.get(openMPIPrefix+"mca_param_files")); list != "" {
		for _, path := range slices.Backward(strings.Split(list, ",")) {
			files = append(files, parameterFile{path, openMPIPrefix, inUserFile})
		}
		return files
	}
	if etc != "" {
		files = append(files, parameterFile{etc + "/openmpi-mca-params.conf", openMPIPrefix, inSystemFile})
	}
	return append(files, parameterFile{home + "/.openmpi/mca-params.conf", openMPIPrefix, inUserFile})
}

// openMPIsDirectory returns where the Open MPI that is in use keeps its settings, if there is one.
func openMPIsDirectory() string {
	if dir := os.Getenv("OPAL_SYSCONFDIR"); dir != "" {
		return dir
	}
	prefix := os.Getenv("OPAL_PREFIX")
	if prefix == "" {
		program, err := exec.LookPath("ompi_info")
		if err != nil {
			return ""
		}
		prefix = filepath.Dir(filepath.Dir(program))
	}
	switch prefix {
	case "/usr", "/": // Debian's
		return "/etc/openmpi"
	case "/usr/lib64/openmpi": // Red Hat's
		return "/etc/openmpi-" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	}
	return prefix + "/etc"
}

// readParameters passes over a file that cannot be opened and over other lines, as Open MPI does.
func (p *parser) readParameters(f parameterFile) error {
	parameters, err := p.site.read(f.path)
	for _, found := range parameters {
		p.variables.set(f.prefix+found.key, variable{found.value, f.layer, f.path + ": " + found.key})
		p.InFiles = append(p.InFiles, f.prefix+found.key)
	}
	return err
}

// siteFiles reads each file of parameters once, for all the jobs of a sweep.
type siteFiles struct {
	etc    func() string
	byPath map[string][]parameter
}

type parameter struct{ key, value string }

func (s *siteFiles) read(path string) ([]parameter, error) {
	parameters, isRead := s.byPath[path]
	if isRead {
		return parameters, nil
	}
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		err := machines.EachEntry(path, file, func(line string) error {
			if key, value, found := strings.Cut(line, "="); found {
				parameters = append(parameters, parameter{strings.TrimSpace(key), strings.Trim(strings.TrimSpace(value), `"'`)})
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	s.byPath[path] = parameters
	return parameters, nil
}

// setting returns the strongest variable that stands for an option. A name that starts with !
// stands for it when it is false.
func (v variables) setting(o *option) (best variable, found bool) {
	consider := func(name string, inverted bool) {
		c := v[name]
		if c.value == "" || found && c.layer <= best.layer || isSlurmsOwn(name, c.value) {
			return
		}
		if o.isFlag() {
			c.value = map[bool]string{true: "yes"}[isFalse(c.value) == inverted]
		}
		best, found = c, true
	}
	for name := range strings.FieldsSeq(o.env) {
		consider(strings.CutPrefix(name, "!"))
	}
	for key := range strings.FieldsSeq(o.mca) {
		key, inverted := strings.CutPrefix(key, "!")
		consider(openMPIPrefix+key, inverted)
		consider(prrtePrefix+key, inverted)
	}
	return best, best.value != ""
}

func isFalse(value string) bool {
	return slices.Contains([]string{"0", "false", "f", "no", "n", "off", "disable", "disabled"}, strings.ToLower(value))
}

// isSlurmsOwn reports whether a variable is one that Slurm sets in every job, from 23.11 on.
// It asks for what we do there anyway, and must not override the user's choice.
func isSlurmsOwn(name, value string) bool {
	return strings.HasSuffix(name, "HYDRA_BOOTSTRAP") && value == "slurm" && os.Getenv("SLURM_JOB_ID") != ""
}

// applyVariables applies those of the options that pass a test.
func (p *parser) applyVariables(v variables, wanted func(*option) bool) error {
	for i := 0; i < len(p.table) && len(v) > 0; i++ {
		o := &p.table[i]
		if o.env == "" && o.mca == "" || !wanted(o) {
			continue
		}
		setting, found := v.setting(o)
		switch {
		case !found:
		case o.refusal != "":
			return fmt.Errorf("%s is not supported\nhint: %s", setting.source, o.refusal)
		case o.isFlag():
			setting.value = ""
			fallthrough
		default:
			if err := p.set(o, setting.source, setting.value); err != nil {
				return err
			}
		}
	}
	return nil
}
