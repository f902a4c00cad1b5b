package machines

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Key is equal for mentions of one account on one host.
func (h *Host) Key() Host { return Host{Name: strings.ToLower(h.Name), Login: h.Login, Port: h.Port} }

// relativeIndex reads Open MPI's name for the Kth host of another list, "+nK".
func relativeIndex(name string) (k int, ok bool) {
	if len(name) < 3 || !strings.EqualFold(name[:2], "+n") {
		return 0, false
	}
	n, err := strconv.ParseUint(name[2:], 10, 31)
	return int(n), err == nil
}

func isRelative(h Host) bool {
	_, relative := relativeIndex(h.Name)
	return relative
}

// Resolve replaces each "+nK" with the Kth host of base, counted from 0, and
// completes it from there.
func (l List) Resolve(base List) (List, error) {
	if !slices.ContainsFunc(l, isRelative) {
		return l, nil
	}
	distinct := base.firstMentions()
	var picked List
	for _, host := range l {
		switch k, relative := relativeIndex(host.Name); {
		case !relative:
		case len(distinct) == 0:
			return nil, fmt.Errorf("%s stands for a host of the batch allocation, but there is none", host.Name)
		case k >= len(distinct):
			return nil, fmt.Errorf("there is no host %s; the last is +n%d", host.Name, len(distinct)-1)
		default:
			host.Name = distinct[k].Name
			host.inherit(distinct[k])
			picked = append(picked, host)
		}
	}
	resolved := slices.Clone(l)
	picked = picked.Complete(base)
	for i, host := range resolved {
		if isRelative(host) {
			resolved[i], picked = picked[0], picked[1:]
		}
	}
	return resolved, nil
}

func (l List) firstMentions() (first List) {
	seen := map[Host]bool{}
	for _, host := range l {
		if !seen[host.Key()] {
			seen[host.Key()], first = true, append(first, host)
		}
	}
	return first
}
