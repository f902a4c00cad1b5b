// Package sshconfig reads OpenSSH's client configuration, and says whether a
// host can be reached just as it prescribes without OpenSSH. The libraries for
// this reject the "Match final all" that Red Hat ships.
package sshconfig

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"gompiexec/machines"
)

const maxIncludeDepth = 16

// directive is one line. An Include has the lines of each of its files.
type directive struct {
	keyword  string // in lower case
	args     []string
	included [][]directive
}

// Config is the user's and the system's configuration.
type Config struct {
	home, localUser string
	files           [][]directive
	broken          error
}

// Load reads the files in order. Missing ones are empty; any other problem is
// left for OpenSSH to explain.
func Load(home, localUser string, paths ...string) *Config {
	c := &Config{home: home, localUser: localUser}
	for _, path := range paths {
		lines, err := c.parseFile(path, filepath.Dir(path), 0)
		c.files, c.broken = append(c.files, lines), errors.Join(c.broken, err)
	}
	return c
}

func (c *Config) parseFile(path, includeDir string, depth int) ([]directive, error) {
	if depth > maxIncludeDepth {
		return nil, errors.New("files include each other")
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	lines, err := parse(path, file)
	for i := range lines {
		for _, pattern := range lines[i].args {
			if lines[i].keyword != "include" || err != nil {
				break
			}
			if pattern = c.expandHome(pattern); !filepath.IsAbs(pattern) {
				pattern = filepath.Join(includeDir, pattern)
			}
			if strings.ContainsAny(pattern, "%$") {
				return nil, fmt.Errorf("%s includes %s, which depends on the host", path, pattern)
			}
			paths, _ := filepath.Glob(pattern)
			for _, included := range paths {
				more, err := c.parseFile(included, includeDir, depth+1)
				if err != nil {
					return nil, err
				}
				lines[i].included = append(lines[i].included, more)
			}
		}
	}
	return lines, err
}

func (c *Config) expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(c.home, rest)
	}
	return path
}

func parse(name string, r io.Reader) (lines []directive, err error) {
	err = machines.EachLine(name, r, func(line string) error {
		if line == "" || line[0] == '#' {
			return nil
		}
		end := strings.IndexAny(line, " \t=")
		if end <= 0 {
			return fmt.Errorf("%q has no value", line)
		}
		args, err := splitArgs(strings.TrimPrefix(strings.TrimLeft(line[end:], " \t"), "="))
		if err == nil && len(args) == 0 {
			err = fmt.Errorf("%q has no value", line)
		}
		lines = append(lines, directive{keyword: strings.ToLower(line[:end]), args: args})
		return err
	})
	return lines, err
}

// splitArgs groups by quotes. Unlike in a shell, a backslash is mostly literal,
// as in the user name DOMAIN\me.
func splitArgs(text string) (args []string, err error) {
	for {
		if text = strings.TrimLeft(text, " \t"); text == "" || text[0] == '#' {
			return args, nil
		}
		var arg []byte
		var quote byte
		for ; text != "" && (quote != 0 || text[0] != ' ' && text[0] != '\t'); text = text[1:] {
			switch c := text[0]; {
			case c == '\\' && len(text) > 1 && strings.IndexByte(`\"' `, text[1]) >= 0:
				text = text[1:]
				arg = append(arg, text[0])
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			default:
				arg = append(arg, c)
			}
		}
		if quote != 0 {
			return nil, errors.New("a quote is not closed")
		}
		args = append(args, string(arg))
	}
}
