// A stand-in for hipRTC. It has clang compile a kernel for the host, behind amdgcn.inc.
#include "../fault.h"
#include "machine.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INVALID_OPTION = 5, COMPILATION = 6 };
enum { SOURCE, MODULE, LOG, FILES };

typedef struct {
    char folder[32], paths[FILES][48];
} program;

static size_t size_of(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 ? (size_t)about.st_size : 0;
}

static int read_whole(const char *path, char *to) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const bool ok = file >= 0 && read(file, to, size_of(path)) >= 0;
    if (file >= 0) close(file);
    return !ok;
}

int hiprtcVersion(int *major, int *minor) {
    *major = *minor = 0;
    return 0;
}

int hiprtcCreateProgram(program **out, const char *source, const char *name, int headers,
                        const char **texts, const char **names) {
    (void)texts, (void)names;
    program *p = *out = malloc(sizeof *p);
    *p = (program){P_tmpdir "/stand-in-XXXXXX"};
    if (headers || !mkdtemp(p->folder)) return 1;
    for (int i = 0; i < FILES; i++)
        snprintf(p->paths[i], sizeof p->paths[i], "%s/%d", p->folder, i);

    FILE *file = fopen(p->paths[SOURCE], "we");
    if (!file) return 1;
    if (fault_in("hiprtcCompileProgram")) fputs("#error the stand-in's fault\n", file);
    fprintf(file,
            "%s\nnamespace lamna {\nextern \"C\" constexpr stand_in_module stand_in_kernel = "
            "amdgcn::Entry<%s>::module(\"%s\");\n}\n",
            source, name, name);
    return fclose(file);
}

int hiprtcCompileProgram(program *p, int count, const char **options) {
    const char *chip = NULL, prefix[] = "--offload-arch=";
    for (int i = 0; i < count; i++)
        if (strncmp(options[i], prefix, strlen(prefix)) == 0) chip = options[i] + strlen(prefix);
    if (!chip) return INVALID_OPTION;

    char name[64], macro[64], *lanes = "-DLANES_IN_WAVE=64";
    snprintf(name, sizeof name, "-DCHIP=\"%s\"", chip);
    snprintf(macro, sizeof macro, "-D__%s__", chip);
    if (strncmp(chip, "gfx1", 4) == 0) lanes = "-DLANES_IN_WAVE=32";
    // Loops stay rolled, which compiles several times as fast.
    // clang-format off
    char *command[] = {"clang-19", "-xc++", "-std=c++17", "-O1", "-march=native", "-w", "-shared",
                       "-fPIC", "-nostdlib", "-ffp-contract=fast-honor-pragmas", "-D_Pragma(x)=",
                       "-include", STAND_IN_BUILT_INS, name, macro, lanes,
                       p->paths[SOURCE], "-o", p->paths[MODULE], "-lgcc", NULL};
    // clang-format on

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, p->paths[LOG], O_WRONLY | O_CREAT,
                                     0600);
    pid_t child;
    int status = 1;
    if (posix_spawnp(&child, command[0], &actions, NULL, command, environ) == 0)
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status ? COMPILATION : 0;
}

int hiprtcGetProgramLogSize(program *p, size_t *size) {
    *size = size_of(p->paths[LOG]);
    return 0;
}

int hiprtcGetProgramLog(program *p, char *log) {
    return read_whole(p->paths[LOG], log);
}

int hiprtcGetCodeSize(program *p, size_t *size) {
    *size = sizeof(stand_in_code) + size_of(p->paths[MODULE]);
    return 0;
}

int hiprtcGetCode(program *p, stand_in_code *code) {
    code->bytes = size_of(p->paths[MODULE]);
    return read_whole(p->paths[MODULE], code->file);
}

int hiprtcDestroyProgram(program **p) {
    for (int i = 0; i < FILES; i++) unlink((*p)->paths[i]);
    rmdir((*p)->folder);
    free(*p);
    return 0;
}
