package streams

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"gompiexec/launcher/wire"
	"gompiexec/pmi"
)

// Pattern is a label or a file name, in which % and a letter stand for a fact
// about the rank.
type Pattern string

const patternLetters = "rhgpjsTt%"

// Check refuses a pattern with an unknown letter.
func (p Pattern) Check() error {
	for rest := string(p); ; rest = rest[1:] {
		var found bool
		_, rest, found = strings.Cut(rest, "%")
		if !found {
			return nil
		}
		if rest == "" || !strings.Contains(patternLetters, rest[:1]) {
			return fmt.Errorf("%q has an unknown %% field\nhint: use %%r rank, %%h host, %%g world, %%p host number, %%s stream, %%T time or %%%%", p)
		}
	}
}

// Origin is where output comes from.
type Origin struct {
	Proc     pmi.Proc
	Host     wire.HostID
	HostName string
}

func (p Pattern) expand(o Origin, stream wire.Stream, now time.Time) []byte {
	var text []byte
	for i := 0; i < len(p); i++ {
		if p[i] != '%' {
			text = append(text, p[i])
			continue
		}
		i++
		switch p[i] {
		case 'r':
			text = strconv.AppendInt(text, int64(o.Proc.Rank), 10)
		case 'h':
			text = append(text, o.HostName...)
		case 'g':
			text = strconv.AppendInt(text, int64(o.Proc.World), 10)
		case 'j': // Open MPI counts its jobs from 1
			text = strconv.AppendInt(text, int64(o.Proc.World+1), 10)
		case 'p':
			text = strconv.AppendInt(text, int64(o.Host), 10)
		case 's':
			text = append(text, streamNames[stream]...)
		case 'T', 't':
			text = now.AppendFormat(text, "2006-01-02T15:04:05.000Z07:00")
		default:
			text = append(text, '%')
		}
	}
	return text
}

var streamNames = [...]string{wire.Stdout: "stdout", wire.Stderr: "stderr"}
