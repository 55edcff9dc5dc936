project('workfs', 'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', '-Wshadow', '-Wformat=2', '-Wstrict-prototypes',
  '-Wmissing-prototypes', '-Wvla', '-fstack-protector-strong', '-ffunction-sections', '-fdata-sections',
  language: 'c',
)
add_project_link_arguments('-Wl,--gc-sections', '-Wl,-z,relro,-z,now', language: 'c')
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

jansson = dependency('jansson', version: '>= 2.14')
fuse = dependency('fuse3', version: '>= 3.14')
sqlite = dependency('sqlite3', version: '>= 3.40')
uring = dependency('liburing', version: '>= 2.3')
libgit2 = dependency('libgit2', version: '>= 1.5')
seccomp = dependency('libseccomp', version: '>= 2.5.2')
microhttpd = dependency('libmicrohttpd', version: '>= 0.9.75')
gnutls = dependency('gnutls')
# These three come without a file for pkg-config.
wslay = cc.find_library('wslay', has_headers: 'wslay/wslay.h')
http_parser = cc.find_library('http_parser', has_headers: 'http_parser.h')
unistring = cc.find_library('unistring', has_headers: 'unicase.h')
zlib = dependency('zlib')
libmd = dependency('libmd')
libarchive = dependency('libarchive', version: '>= 3.6')
libcrypto = dependency('libcrypto', version: '>= 3.0')
# Loaded on demand, so nothing is linked.
libcurl = dependency('libcurl', version: '>= 7.85').partial_dependency(compile_args: true, includes: true)
libssl = dependency('libssl', version: '>= 3.0')
threads = dependency('threads')
# Used through XXH_INLINE_ALL, so nothing is linked.
xxhash = dependency('libxxhash').partial_dependency(compile_args: true, includes: true)

libexec = get_option('libexecdir') / 'workfs'
if libexec.startswith('/') or get_option('bindir').startswith('/')
  bin_to_libexec_parts = []
  foreach part : (get_option('prefix') / get_option('bindir')).strip('/').split('/')
    bin_to_libexec_parts += '..'
  endforeach
  bin_to_libexec = '/'.join(bin_to_libexec_parts) + (get_option('prefix') / libexec)
else
  bin_to_libexec = libexec
  foreach part : get_option('bindir').split('/')
    bin_to_libexec = '..' / bin_to_libexec
  endforeach
endif
info = configuration_data()
info.set_quoted('WORKFS_VERSION', meson.project_version())
info.set_quoted('WORKFS_BIN_TO_LIBEXEC', bin_to_libexec)
configure_file(output: 'build-info.h', configuration: info)
top = include_directories('.')

# Each layer's library may use only those before it.
subdir('base')
subdir('fs/volume')
subdir('fs/context')
subdir('fs/pack')
subdir('fs/history')
subdir('fs/view')
subdir('worktree')
subdir('sched/net')
subdir('sched/config')
subdir('sched/shell')
subdir('sched/policy')
subdir('sched/sources')
subdir('sched/judge')
subdir('sched/sandbox')
subdir('sched/init')
subdir('sched/system')
subdir('sched/egress')
subdir('sched/proxy')
subdir('sched')
subdir('api')
subdir('tools')
subdir('packaging')
subdir('tests')
