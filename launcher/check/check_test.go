package check

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gompiexec/launcher/wire"
)

func healthy(hosts int) (members []*Member) {
	now := time.Now()
	for i := range hosts {
		name, address := fmt.Sprint("n", i), netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
		members = append(members, &Member{
			ID: wire.HostID(i), Name: name, NetName: name, Stack: name, Own: []netip.Addr{address}, Asked: now, Answered: now,
			Facts: &wire.Facts{Clock: now.UnixNano(), CPUs: 64, GPUs: 4, Memory: 256<<30 - uint64(i)<<12, Port: 1, Networks: []wire.Network{{Prefix: netip.PrefixFrom(address, 16)}}},
		})
	}
	return members
}

func problems(r *Report) (lines []string) {
	for _, f := range r.Findings {
		if f.Verdict != OK {
			lines = append(lines, strings.Join(f.Hosts, ",")+": "+f.Text)
		}
	}
	return lines
}

// The hosts of a test cluster share a clock, memory and devices.
func TestUnequalHosts(t *testing.T) {
	members, r := healthy(6), NewReport()
	members[0].GPUs = 3
	members[2].Memory /= 2
	members[3].Clock += int64(90 * time.Second)
	members[4].Clock -= int64(time.Hour)
	r.Judge(members)
	want := []string{
		"n3: its clock is 1m30s ahead of ours", "n4: its clock is 1h0m0s behind ours",
		"n0: it has 64 CPUs, 256.0G of memory and 3 GPUs, where n1 has 64 CPUs, 256.0G of memory and 4 GPUs",
		"n2: it has 64 CPUs, 128.0G of memory and 4 GPUs, where n1 has 64 CPUs, 256.0G of memory and 4 GPUs",
	}
	if got := problems(r); !slices.Equal(got, want) || !r.OK {
		t.Errorf("got %q", got)
	}
}

func TestLinearProbesFindABadHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := healthy(rapid.IntRange(3, 600).Draw(t, "hosts"))
		bad, inbound := wire.HostID(rapid.IntRange(0, len(members)-1).Draw(t, "bad")), rapid.Bool().Draw(t, "inbound")
		survey, r := NewSurvey(members), NewReport()
		var answers []*wire.Probed
		for i, probe := range survey.Probes {
			if len(probe.Calls) > 6 && len(members) > maxAllPairs {
				t.Fatalf("a host makes %d calls", len(probe.Calls))
			}
			answer := &wire.Probed{Failures: make([]string, len(probe.Calls)), Addresses: make([][]netip.Addr, len(probe.Names))}
			for k, call := range probe.Calls {
				if inbound && call.Host == bad || !inbound && members[i].ID == bad {
					answer.Failures[k] = "no answer"
				}
			}
			answers = append(answers, answer)
		}
		r.JudgeNetwork(survey, answers)
		want := members[bad].Name + map[bool]string{true: ": it cannot be reached from ", false: ": it cannot reach "}[inbound]
		if got := problems(r); len(got) != 1 || !strings.HasPrefix(got[0], want) || r.OK {
			t.Fatalf("got %q, and not %q", got, want)
		}
	})
}
