check = dependency('check', required: get_option('tests'))
if check.found()
  subdir('unit')
  # For tests/e2e/test_view_listing.py.
  executable('wide-cookies', 'e2e/wide-cookies.c', dependencies: [fuse_api])
endif
if get_option('fuzz')
  subdir('fuzz')
endif
