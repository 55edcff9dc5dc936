check = dependency('check', required: get_option('tests'))
if check.found()
  subdir('unit')
  # For tests/e2e/test_expiry.py. Not sanitized, since it is loaded into programs that are not.
  shared_module('wrong-clock', 'kit/wrong-clock.c', name_prefix: '', override_options: ['b_sanitize=none'])
endif
if get_option('fuzz')
  subdir('fuzz')
endif
