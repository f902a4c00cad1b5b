package check

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"gompiexec/launcher/wire"
	"gompiexec/usage"
)

// Member is a host of the job that has given its facts.
type Member struct {
	ID      wire.HostID
	Name    string
	NetName string       // what the others call it
	Own     []netip.Addr // all its addresses
	// Stack is equal for hosts that share their interfaces, as containers may.
	Stack string
	*wire.Facts
	// Asked and Answered bracket its Clock.
	Asked, Answered time.Time
}

// Judge adds what the hosts' facts tell, alone and beside each other.
func (r *Report) Judge(members []*Member) {
	r.judgePrograms(members)
	for _, m := range members {
		for _, cause := range m.Failures {
			r.Add("setup", Failure, cause, m.Name)
		}
		for _, cause := range m.Warnings {
			r.Add("setup", Warning, cause, m.Name)
		}
	}
	r.Pass("setup", "the directory, limits, room in /dev/shm and TMPDIR, and load")
	r.judgeClocks(members)
	r.judgeHardware(members)
}

// outliers returns the members whose value is not the commonest, and that value. In a tie, the first host's wins.
func outliers[M any, V comparable](members []M, value func(M) V) (odd []M, usual M) {
	counts := map[V]int{}
	for _, m := range members {
		counts[value(m)]++
	}
	usual = slices.MaxFunc(members, func(a, b M) int { return counts[value(a)] - counts[value(b)] })
	return slices.DeleteFunc(slices.Clone(members), func(m M) bool { return value(m) == value(usual) }), usual
}

// copyOf is a program on one host.
type copyOf struct {
	wire.ProgramFacts
	host *Member
}

func (r *Report) judgePrograms(members []*Member) {
	var words []string
	copies := map[string][]copyOf{}
	for _, m := range members {
		for _, p := range m.Programs {
			if copies[p.Word] == nil {
				words = append(words, p.Word)
			}
			copies[p.Word] = append(copies[p.Word], copyOf{p, m})
		}
	}
	words = slices.DeleteFunc(words, func(word string) bool {
		return !slices.ContainsFunc(copies[word], func(c copyOf) bool { return !c.Absent })
	})
	var libraries []string
	for _, word := range words {
		byArch := map[string][]copyOf{}
		for _, c := range copies[word] {
			if c.Absent {
				c.Failure = "is missing, or is no program\nhint: copy it there"
			}
			if c.Failure != "" {
				r.Add("program", Failure, word+" "+c.Failure, c.host.Name)
			} else {
				byArch[c.host.Arch] = append(byArch[c.host.Arch], c)
			}
		}
		for _, sound := range byArch {
			if library := r.compareCopies(sound); library != "" && !slices.Contains(libraries, library) {
				libraries = append(libraries, library)
			}
		}
	}
	if len(words) > 0 {
		r.Pass("program", strings.Join(words[:min(len(words), 3)], ", ")+" can be loaded, and the copies are alike")
	}
	if libraries != nil {
		r.Pass("mpi", strings.Join(libraries, ", ")+" on every host")
	}
}

// compareCopies returns the usual MPI library.
func (r *Report) compareCopies(copies []copyOf) string {
	odd, usual := outliers(copies, func(c copyOf) uint64 { return c.Checksum })
	for _, c := range odd {
		verdict := Failure
		if strings.HasPrefix(c.Path, "/usr/bin/") || strings.HasPrefix(c.Path, "/bin/") { // a shell's patches hardly matter
			verdict = Warning
		}
		r.Add("program", verdict, fmt.Sprintf("%s differs from the one on %s\nhint: copy it again, or send it with --preload-binary", c.Word, usual.host.Name), c.host.Name)
	}
	odd, usual = outliers(copies, func(c copyOf) uint64 { return c.MPIChecksum })
	for _, c := range odd {
		r.Add("mpi", Failure, fmt.Sprintf("%s loads %s, which differs from %s on %s\nhint: install the same MPI library on every host, and see to LD_LIBRARY_PATH",
			c.Word, cmp.Or(c.MPI, "no MPI library"), cmp.Or(usual.MPI, "none"), usual.host.Name), c.host.Name)
	}
	return usual.MPI
}

func (r *Report) judgeClocks(members []*Member) {
	const tolerance = 2 * time.Second
	for _, m := range members {
		clock := time.Unix(0, m.Clock)
		skew, way := clock.Sub(m.Answered), "ahead of"
		if clock.Before(m.Asked) {
			skew, way = m.Asked.Sub(clock), "behind"
		}
		if skew > tolerance {
			r.Add("clocks", Warning, fmt.Sprintf("its clock is %v %s ours\nhint: run an NTP client; make, Kerberos and munge need the right time", skew.Round(time.Second), way), m.Name)
		}
	}
	r.Pass("clocks", "within "+tolerance.String()+" of ours")
}

func (r *Report) judgeHardware(members []*Member) {
	members = slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return m.CPUs == 0 }) // they have failed
	if len(members) == 0 {
		return
	}
	describe := func(m *Member) string {
		return fmt.Sprintf("%d CPUs, %s of memory and %d GPUs", m.CPUs, usage.HumanBytes(float64(m.Memory)), m.GPUs)
	}
	_, usual := outliers(members, func(m *Member) [3]int { return [3]int{m.CPUs, m.GPUs, int(m.Memory >> 30)} })
	for _, m := range members {
		if m.CPUs != usual.CPUs || m.GPUs != usual.GPUs || math.Abs(float64(m.Memory)/float64(usual.Memory)-1) > 0.1 {
			r.Add("hardware", Warning, fmt.Sprintf("it has %s, where %s has %s\nhint: the weakest host sets the pace; give it fewer slots", describe(m), usual.Name, describe(usual)), m.Name)
		}
	}
	r.Pass("hardware", describe(usual)+" on each host")
}
