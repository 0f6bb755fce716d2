#include "treadle/parse/builder.hpp"

#include <utility>

#include "parse/outline.hpp"
#include "treadle/parse/make_kernel.hpp"

namespace treadle {

struct KernelBuilder::State : Outliner {};

KernelBuilder::KernelBuilder(KernelOptions options) : state_(std::make_unique<State>()) {
  state_->outline.options = std::move(options);
}
KernelBuilder::KernelBuilder(KernelBuilder&&) noexcept = default;
KernelBuilder& KernelBuilder::operator=(KernelBuilder&&) noexcept = default;
KernelBuilder::~KernelBuilder() = default;

Expr KernelBuilder::add_loop(Symbol iname, const Expr& begin, const Expr& end) {
  Expr loop = variable(iname);
  add_domain({{iname}, {begin <= loop, loop < end}});
  return loop;
}

void KernelBuilder::add_domain(Domain domain) {
  state_->outline.domains.push_back(std::move(domain));
}

void KernelBuilder::add_domain(std::string_view text) { state_->add_domain(text); }

void KernelBuilder::assume(const Expr& condition) {
  state_->outline.assumptions.push_back(condition);
}

void KernelBuilder::declare(Variable variable) { state_->declare(std::move(variable)); }

ArrayName KernelBuilder::array(Variable variable) {
  const Symbol name = variable.name;
  declare(std::move(variable));
  return {name};
}

Expr KernelBuilder::scalar(Variable variable) {
  return treadle::variable(array(std::move(variable)).name);
}

void KernelBuilder::add_rule(Rule rule) { state_->outline.rules.push_back(std::move(rule)); }

void KernelBuilder::assign(Expr target, Expr value, Statement attributes) {
  attributes.targets = {std::move(target)};
  attributes.value = std::move(value);
  add({.statement = std::move(attributes)});
}

Expr KernelBuilder::define(Expr target, Expr value, Statement attributes) {
  attributes.targets = {target};
  attributes.value = std::move(value);
  add({.statement = std::move(attributes), .declares = {DType{}}});
  return target;
}

void KernelBuilder::add(Draft draft) { state_->add(std::move(draft)); }

void KernelBuilder::add_text(std::string_view text, std::optional<int> first_line) {
  state_->add_text(text, first_line);
}

void KernelBuilder::begin_for(const Names& inames) { state_->begin_for(inames); }
void KernelBuilder::begin_if(Expr condition) { state_->begin_if(std::move(condition)); }
void KernelBuilder::begin_elif(Expr condition) { state_->begin_branch(std::move(condition)); }
void KernelBuilder::begin_else() { state_->begin_branch({}); }
void KernelBuilder::begin_with(const Draft& attributes) { state_->begin_with(attributes); }
void KernelBuilder::end() { state_->end(); }

Kernel KernelBuilder::build() const& {
  state_->expect_closed();
  return complete(state_->outline);
}

Kernel KernelBuilder::build() && {
  state_->expect_closed();
  return complete(std::move(state_->outline));
}

Kernel make_kernel(const Texts& domains, const Texts& statements,
                   const std::vector<Variable>& variables, KernelOptions options) {
  KernelBuilder builder(std::move(options));
  for (const std::string& domain : domains) {
    builder.add_domain(domain);
  }
  for (const Variable& variable : variables) {
    builder.declare(variable);
  }
  for (const std::string& text : statements) {
    builder.add_text(text);
  }
  return std::move(builder).build();
}

Kernel make_function(const Texts& domains, const Texts& statements,
                     const std::vector<Variable>& variables, KernelOptions options) {
  options.is_callee = true;
  return make_kernel(domains, statements, variables, std::move(options));
}

}  // namespace treadle
