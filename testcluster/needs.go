package testcluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Test is what this package needs of a test.
type Test interface {
	Skip(...any)
	Fatal(...any)
}

// Need skips a test that lacks a program, or the cluster. In CI the test fails.
func Need(t Test, program string) {
	if program == "cluster" && !Inside() {
		Lack(t, "the test cluster needs root, openssh-server, iproute2 and procps")
	} else if _, err := exec.LookPath(program); err != nil {
		Lack(t, program+" is missing; testcluster/install installs it")
	}
}

// Lack skips a test that cannot run here. In CI the test fails.
func Lack(t Test, why string) {
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// CapturePath returns the path of a file among the captures of real machines,
// which come from the hwloc project and are not part of this one.
func CapturePath(name string) string {
	return filepath.Join(os.Getenv("GOMPIEXEC_TEST_CAPTURES"), name)
}

// Captures unpacks the captures, and returns their roots by name. Without any,
// it calls Lack.
func Captures(t interface {
	Test
	TempDir() string
}) map[string]string {
	roots := map[string]string{}
	archives, _ := filepath.Glob(CapturePath("*.tar.bz2"))
	if len(archives) == 0 {
		Lack(t, "GOMPIEXEC_TEST_CAPTURES names no directory of captures")
	}
	for _, archive := range archives {
		root := t.TempDir()
		if output, err := exec.Command("tar", "-xf", archive, "-C", root, "--strip-components=1").CombinedOutput(); err != nil {
			t.Fatal(err, string(output))
		}
		roots[strings.TrimSuffix(filepath.Base(archive), ".tar.bz2")] = root
	}
	return roots
}
