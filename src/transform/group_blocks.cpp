#include "support/format.hpp"
#include "transform/definition.hpp"
#include "transform/editing.hpp"
#include "treadle/transform/products.hpp"

namespace treadle {
namespace {

struct Arguments {
  Symbol iname;
  std::int64_t size = 0;
};

Kernel group(const Kernel& kernel, const Arguments& arguments) {
  if (whole_loop(kernel, arguments.iname).tag != Tag{TagKind::group, 1}) {
    refuse(kernel, fmt::format("the loop '{}' is not tagged g.1", arguments.iname));
  }
  KernelEditor editor(kernel);
  for (const Statement* user : kernel.users_of(arguments.iname)) {
    for (const Symbol iname : user->within) {
      Loop loop = kernel.loop(iname);
      if (loop.tag.kind == TagKind::group) {
        loop.tag = iname == arguments.iname ? Tag{} : Tag{TagKind::group, loop.tag.axis + 1};
        editor.set(std::move(loop));
      }
    }
  }
  return split_iname(editor.finish(), arguments.iname, arguments.size,
                     {.outer_tag = "g.2", .inner_tag = "g.0"});
}

const Definition<Arguments> definition{
    "group_blocks",
    Role::schedule,
    "Starts the groups in bands, so that neighbours share more of the cache.",
    group,
    {{"iname", &Arguments::iname, Need::required}, {"size", &Arguments::size, Need::required}}};

}  // namespace

Kernel group_blocks(const Kernel& kernel, Symbol iname, std::int64_t size) {
  return definition(kernel, {iname, size});
}

}  // namespace treadle
