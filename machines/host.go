// Package machines says where a job's hosts come from: machines files, host
// lists on the command line, and the search path.
package machines

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"gompiexec/rankmap"
)

// Limits, set far above real use, that keep a typo from exhausting memory.
const (
	MaxHosts   = 1 << 20
	maxSlots   = 1 << 24
	maxNameLen = 255
)

// Host is one mention of a host. A list may mention a host many times.
type Host struct {
	Name     string // what SSH dials
	Login    string // the SSH user, or empty
	NetName  string // what other hosts call this one, or empty
	Port     int    // the SSH port, or 0
	Slots    int
	Counted  bool   // Slots was written, not assumed
	MaxSlots int    // 0 means no limit
	Binding  string `json:",omitempty"` // a value of --bind-to for this host alone, or empty
}

// parseEntry reads "host[:nproc[:login[:netname]]] [key=value]...", where the
// host and the netname may be ranges.
func parseEntry(entry string) ([]Host, error) {
	head, attributes := cutAttributes(entry)
	if first, _, _ := strings.Cut(head, ":"); (first == "" || len(first) == 4) && isIPv6(head) {
		return nil, fmt.Errorf("an IPv6 address needs brackets: [%s]", head)
	}
	fields := splitOutsideBrackets(head, ':')
	if len(fields) > 4 {
		return nil, errors.New("too many fields; a line is host[:nproc[:login[:netname]]]")
	}
	fields = append(fields, "", "", "")

	host := Host{Name: fields[0], Login: fields[2], NetName: fields[3], Slots: 1}
	if user, name, found := strings.CutLast(host.Name, "@"); found {
		attributes = append(attributes, "user", "=", user)
		host.Name = name
	}
	if fields[1] != "" {
		attributes = append(attributes, "nproc", "=", fields[1])
	}
	for ; len(attributes) > 0; attributes = attributes[3:] {
		if len(attributes) < 3 || attributes[1] != "=" {
			return nil, fmt.Errorf("expected KEY=VALUE at %q", attributes[0])
		}
		if err := host.set(strings.ToLower(attributes[0]), attributes[2]); err != nil {
			return nil, err
		}
	}
	if strings.HasPrefix(host.Login, "-") || strings.ContainsFunc(host.Login, isBlankOrControl) {
		return nil, fmt.Errorf("%q is not a login name", host.Login)
	}
	if host.MaxSlots > 0 && !host.Counted {
		host.Slots, host.Counted = host.MaxSlots, true
	}
	if host.MaxSlots > 0 && host.Slots > host.MaxSlots {
		return nil, fmt.Errorf("%d slots are more than max_slots=%d", host.Slots, host.MaxSlots)
	}
	return host.expand()
}

// cutAttributes separates the KEY=VALUE words of Hydra's and Open MPI's files,
// as three words each, from what comes before them.
func cutAttributes(entry string) (head string, words []string) {
	before, _, found := strings.Cut(entry, "=")
	if !found {
		return entry, nil
	}
	keyAt := max(0, strings.LastIndexFunc(strings.TrimRightFunc(before, unicode.IsSpace), unicode.IsSpace))
	return strings.TrimSpace(entry[:keyAt]), strings.Fields(strings.ReplaceAll(entry[keyAt:], "=", " = "))
}

func (h *Host) set(key, value string) (err error) {
	switch key {
	case "nproc", "slots", "cpu", "count":
		if h.Counted {
			return errors.New("the number of slots is given twice")
		}
		h.Slots, err = number(key, value, 0, maxSlots)
		h.Counted = true
	case "max_slots", "max-slots":
		h.MaxSlots, err = number(key, value, 1, maxSlots)
	case "port":
		h.Port, err = number(key, value, 1, 65535)
	case "user", "username":
		err = setOnce(&h.Login, value, "login")
	case "ifhn":
		err = setOnce(&h.NetName, value, "netname")
	case "binding":
		if err = new(rankmap.Policy).SetBindTo(value); err == nil {
			err = setOnce(&h.Binding, value, "binding")
		}
	default:
		err = fmt.Errorf("unknown key %q; the keys are slots, max_slots, user, port, ifhn and binding", key)
	}
	return err
}

func setOnce(field *string, value, what string) error {
	if *field != "" && *field != value {
		return fmt.Errorf("the %s is given as both %q and %q", what, *field, value)
	}
	*field = value
	return nil
}

func number(key, text string, least, most int) (int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil || int(n) < least || int(n) > most {
		return 0, fmt.Errorf("%s must be a whole number from %d to %d, not %q", key, least, most, text)
	}
	return int(n), nil
}

// expand gives one Host for each name in the range. Netnames pair up in order.
func (h *Host) expand() ([]Host, error) {
	names, err := hostNames(h.Name)
	if isRelative(*h) {
		names = []string{h.Name}
	} else if err != nil {
		return nil, err
	}
	netNames := make([]string, len(names))
	if h.NetName != "" {
		if netNames, err = hostNames(h.NetName); err != nil {
			return nil, fmt.Errorf("netname: %w", err)
		}
		if len(netNames) != len(names) {
			return nil, fmt.Errorf("%d hosts but %d netnames; each host needs its own", len(names), len(netNames))
		}
	}
	hosts := make([]Host, len(names))
	for i := range names {
		hosts[i] = *h
		hosts[i].Name, hosts[i].NetName = names[i], netNames[i]
	}
	return hosts, nil
}

// hostNames reads a name, a range of names or a bracketed IPv6 address.
func hostNames(text string) ([]string, error) {
	switch {
	case text == "":
		return nil, errors.New("the host name is missing")
	case text[0] == '[' && text[len(text)-1] == ']' && isIPv6(text[1:len(text)-1]):
		return []string{text[1 : len(text)-1]}, nil
	case strings.ContainsFunc(text, unicode.IsSpace):
		return nil, fmt.Errorf("%q is not a host name; write one host to a line, as host or host:nproc", text)
	}
	names, err := Expand(text)
	if err != nil {
		return nil, err
	}
	// The names of a range differ only in their digits.
	if name := names[0]; name[0] == '-' || strings.ContainsFunc(name, isForeignToNames) {
		return nil, fmt.Errorf("%q is not a host name", text)
	}
	return names, nil
}

func isIPv6(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Is6() && !strings.ContainsFunc(address.Zone(), isForeignToNames)
}

func isForeignToNames(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
}

func isBlankOrControl(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

// splitOutsideBrackets cuts text at each separator that is not inside [...],
// and trims the parts.
func splitOutsideBrackets(text string, separator byte) []string {
	var parts []string
	start, inside := 0, false
	for i := range len(text) {
		switch c := text[i]; {
		case c == '[' || c == ']':
			inside = c == '['
		case c == separator && !inside:
			parts = append(parts, strings.TrimSpace(text[start:i]))
			start = i + 1
		}
	}
	return append(parts, strings.TrimSpace(text[start:]))
}
