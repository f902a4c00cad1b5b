package agent

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gompiexec/launcher/check"
	"gompiexec/launcher/loader"
	"gompiexec/launcher/wire"
)

// inspect prepares a world as for a launch, and reports in place of starting it.
func (a *agent) inspect(m *wire.Inspect) {
	w := a.newWorld(m.World)
	facts := &wire.Facts{Clock: time.Now().UnixNano()}
	defer a.send(facts)
	shared, err := w.sharedEnv("")
	facts.Failures = w.warnings // so far only of a netname, which a launch would pass over
	w.warnings = nil
	if err != nil {
		facts.Failures = append(facts.Failures, err.Error())
		return
	}
	var env environment
	for _, r := range w.firstOfEachCommand() {
		if command := &w.Commands[r.App]; m.MakesDirs && checkDirectory(command.Dir) != nil {
			command.Dir = "/" // it would be made
		}
		p, err := w.placeProgram(r)
		if err == nil {
			env, err = w.commandEnv(p, shared)
		}
		if err != nil {
			facts.Failures = append(facts.Failures, err.Error())
		} else if !m.Unchecked {
			p.searchIn(env)
			p.env = env.without(nil)
			facts.Programs = append(facts.Programs, p.inspect(r)...)
		}
	}
	facts.Warnings = w.warnings
	facts.Networks, facts.Avoided = w.networksInUse(shared, env)
	check.Host(facts, len(w.ranks), env["TMPDIR"])
	if facts.Port, err = a.prober.Listen(m.Ports, m.Secret, wire.HostID(a.number)); err != nil {
		facts.Failures = append(facts.Failures, "cannot listen on a TCP port: "+err.Error())
	}
}

func (w *world) firstOfEachCommand() []*rank {
	return slices.CompactFunc(slices.SortedStableFunc(slices.Values(w.ranks), func(a, b *rank) int { return a.App - b.App }),
		func(a, b *rank) bool { return a.App == b.App })
}

// inspect also looks at the arguments that are paths, as a wrapper may run them.
func (p *program) inspect(r *rank) []wire.ProgramFacts {
	args := p.argsOf(r)
	look := func(word string) wire.ProgramFacts {
		path, err := p.find(r, word)
		if err != nil {
			return wire.ProgramFacts{Word: word, Failure: err.Error()}
		}
		return check.Program(word, p.absolute(path), p.dir, p.env, func(name string) bool {
			_, err := p.find(r, name)
			return err == nil
		})
	}
	facts := []wire.ProgramFacts{look(args[0])}
	for _, word := range pathsAmong(args[1:]) {
		path, err := p.find(r, word)
		if read, _ := loader.Read(p.absolute(path)); err == nil && read.IsELF {
			facts = append(facts, look(word))
		} else {
			facts = append(facts, wire.ProgramFacts{Word: word, Absent: true})
		}
	}
	return facts
}

func pathsAmong(args []string) []string {
	const most = 8
	paths := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return !strings.Contains(arg, "/") || strings.HasPrefix(arg, "-") })
	return paths[:min(len(paths), most)]
}

// sendMissingLibraries is for when a rank has ended as one does that cannot be loaded.
func (w *world) sendMissingLibraries() {
	<-w.started
	for _, r := range w.firstOfEachCommand() {
		p := w.programs[r.App]
		if p == nil {
			continue
		}
		for _, word := range append([]string{p.path}, pathsAmong(p.Args[1:])...) {
			if failure := loader.List(p.absolute(word), p.dir, p.env).Failure(); failure != "" {
				w.send(&wire.Failed{Status: wire.StatusNotFound, Proc: &r.proc, Cause: failure, IsNews: true})
				break
			}
		}
	}
}

// unusedMPI returns the MPI program that a rank's command runs, if it can tell. It is for a rank
// that has ended well, and has never called us.
func (p *program) unusedMPI() string {
	if p.PerRank || slices.ContainsFunc(p.Args[1:], func(arg string) bool {
		return slices.Contains([]string{"h", "help", "v", "version", "?"}, strings.ToLower(strings.TrimLeft(arg, "-")))
	}) {
		return ""
	}
	read, _ := loader.Read(p.absolute(p.path))
	if read.NeedsMPI {
		return p.Args[0]
	}
	isWrapper := !read.IsELF || slices.Contains([]string{"env", "sudo", "apptainer", "singularity", "docker", "podman"}, filepath.Base(p.path))
	for _, word := range pathsAmong(p.Args[1:]) {
		if !isWrapper {
			break
		}
		if read, _ := loader.Read(p.absolute(word)); read.NeedsMPI {
			return word
		}
	}
	return ""
}
