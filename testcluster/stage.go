// Package testcluster runs the tests and the benchmark on a cluster in
// namespaces, which the script named cluster makes.
package testcluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Prefix returns where the script named install puts a conda-forge package.
func Prefix(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("GOMPIEXEC_TEST_PREFIX"), "/opt/gompiexec"), name)
}

// Inside reports whether this process runs on the cluster's login host.
func Inside() bool { return os.Getenv("CLUSTER_HOSTS") != "" }

// Available says why a cluster cannot be made here, if it cannot.
func Available() error {
	for _, program := range []string{"/usr/sbin/sshd", "ssh-keygen", "ip", "unshare", "setpriv", "ps"} {
		if _, err := exec.LookPath(program); err != nil {
			return errors.New("the cluster needs root, openssh-server, iproute2, util-linux and procps")
		}
	}
	if exec.Command("unshare", "--pid", "--fork", "--mount-proc", "--net", "true").Run() != nil {
		return errors.New("the cluster needs root, with the right to make namespaces")
	}
	return nil
}

// Program is a C program in testdata, built into the stage's bin.
type Program struct {
	Name, Source string
	Compiler     []string // the source and the output go after its first word
	Needs        []string // patterns of files that its library has
}

func (p Program) installed() bool {
	_, err := exec.LookPath(p.Compiler[0])
	return err == nil && !slices.ContainsFunc(p.Needs, func(pattern string) bool {
		found, _ := filepath.Glob(pattern)
		return found == nil
	})
}

// WithPackage returns a compiler for a library that pkg-config knows.
func WithPackage(name string) []string {
	flags, _ := exec.Command("pkg-config", "--cflags", "--libs", name).Output()
	return append([]string{"gcc"}, strings.Fields(string(flags))...)
}

// MPIPrograms is a program for each MPI library, named for the library.
func MPIPrograms() []Program {
	const source = "mpi/check.c"
	rpath := func(name string) string { return "-Wl,-rpath," + Prefix(name) + "/lib" }
	const mpichHeaders = "/usr/include/*/mpich"
	intel := Prefix("impi") + "/lib/libmpi.so"
	headers, _ := filepath.Glob(mpichHeaders) // Intel's runtime has none, but MPICH's binary interface
	return []Program{
		{"mpich4", source, []string{"mpicc.mpich"}, []string{mpichHeaders}},
		{"mpich5", source, []string{Prefix("mpich5") + "/bin/mpicc", rpath("mpich5")}, nil},
		{"mvapich", source, []string{Prefix("mvapich") + "/bin/mpicc"}, nil},
		{"impi", source, []string{"gcc", "-I" + cmp.Or(append(headers, "/")...), intel, rpath("impi")}, []string{mpichHeaders, intel}},
		{"openmpi4", source, []string{"mpicc.openmpi"}, []string{"/usr/lib/*/openmpi/include/mpi.h"}},
		{"openmpi5", source, []string{Prefix("openmpi5") + "/bin/mpicc"}, nil},
	}
}

// OlderMPIPrograms is the same for releases of Open MPI that bring their own libpmix.
func OlderMPIPrograms() (programs []Program) {
	for _, name := range []string{"openmpi3", "openmpi40", "openmpi41"} {
		programs = append(programs, Program{name, "mpi/check.c", []string{Prefix(name) + "/bin/mpicc"}, nil})
	}
	return programs
}

// Stage builds gompiexec, the test rank, this program and such of the programs as
// can be built into the bin of a new directory. Root is the project's.
func Stage(root string, programs []Program) (dir string, err error) {
	if root, err = filepath.Abs(root); err != nil {
		return "", err
	}
	if dir, err = os.MkdirTemp("", "gompiexec-stage"); err != nil {
		return "", err
	}
	bin := filepath.Join(dir, "bin")
	self, err := os.Executable()
	if err != nil {
		return dir, err
	}
	for _, args := range [][]string{
		{"make", "-s", "-C", root, "BIN=" + bin, bin + "/gompiexec", bin + "/rank"},
		{"cp", self, bin + "/self"},
		{"cp", "-r", root + "/testdata", root + "/docs", root + "/README.md", dir},
		{"chmod", "-R", "a+rX", dir},
	} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return dir, fmt.Errorf("%v: %w\n%s", args, err, output)
		}
	}
	var building sync.WaitGroup
	failures := make([]error, len(programs))
	for i, p := range programs {
		if !p.installed() {
			continue // whoever needs the program says what to install
		}
		building.Go(func() {
			build := exec.Command(p.Compiler[0], append([]string{"-g", "-O1", filepath.Join(root, "testdata", p.Source), "-o", filepath.Join(bin, p.Name)}, p.Compiler[1:]...)...)
			build.Env = append(os.Environ(), "MPICH_CC=gcc", "OMPI_CC=gcc")
			if output, err := build.CombinedOutput(); err != nil {
				failures[i] = fmt.Errorf("cannot build %s: %w\n%s", p.Name, err, output)
			}
		})
	}
	building.Wait()
	return dir, errors.Join(failures...)
}

// Run runs this program again in a stage, and returns its exit status. With
// hosts, it runs on the login host of a cluster of that size.
func Run(root, stage string, hosts int, args []string) int {
	command := exec.Command(filepath.Join(stage, "bin", "self"), args...)
	command.Dir = stage
	if hosts > 0 {
		script, _ := filepath.Abs(filepath.Join(root, "testcluster", "cluster"))
		command = exec.Command(script, append([]string{"run", strconv.Itoa(hosts), stage, "bin/self"}, args...)...)
	}
	command.Env = append(os.Environ(), "GOMPIEXEC_STAGED=1", "PATH="+filepath.Join(stage, "bin")+":"+os.Getenv("PATH"))
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	if err := command.Run(); command.ProcessState == nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return command.ProcessState.ExitCode()
}

// Staged reports whether Run started this process.
func Staged() bool { return os.Getenv("GOMPIEXEC_STAGED") != "" }
